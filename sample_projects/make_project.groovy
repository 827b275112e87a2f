// Makes the demo's project from what draw_demo.py wrote to FOLDER/images:
//     QuPath script make_project.groovy -a FOLDER
// Use QuPath 0.5, so that every later version opens the project.

import java.awt.image.BufferedImage
import qupath.lib.images.ImageData
import qupath.lib.images.servers.ImageServerMetadata
import qupath.lib.images.servers.ImageServers
import qupath.lib.io.PathIO
import qupath.lib.projects.Projects

def folder = new File(args[0])
def project = Projects.createProject(folder, BufferedImage)
def classes = [] as LinkedHashSet
for (file in new File(folder, "images").listFiles().findAll { it.name.endsWith(".jpg") }.sort()) {
    def server = ImageServers.buildServer(file.toURI(), "--classname", "ImageJServerBuilder")
    def data = new ImageData(server, ImageData.ImageType.BRIGHTFIELD_OTHER)
    data.updateServerMetadata(new ImageServerMetadata.Builder(server.metadata).pixelSizeMicrons(0.4, 0.4).build())
    def annotations = new File(file.path.replace(".jpg", ".geojson"))
    data.hierarchy.addObjects(PathIO.readObjects(annotations))
    classes.addAll(data.hierarchy.annotationObjects*.pathClass)
    annotations.delete()

    def entry = project.addImage(server.builder)
    entry.imageName = file.name
    entry.description = "Synthetic: drawn by a program, and from no patient."
    entry.putMetadataValue("Case", "Case " + file.name.find(/\d+/))
    entry.putMetadataValue("Section", file.name.find(/\d+([a-z])/) { it[1] })
    entry.saveImageData(data)
}
project.pathClasses = classes
project.syncChanges()
