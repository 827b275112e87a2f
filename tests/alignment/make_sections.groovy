// A project of three synthetic sections, of which only the first has a region.
import qupath.lib.images.servers.ImageServers
import qupath.lib.objects.PathObjects
import qupath.lib.objects.classes.PathClass
import qupath.lib.projects.Projects
import qupath.lib.regions.ImagePlane
import qupath.lib.roi.ROIs

def folder = new File(args[0] - 'folder=')
def project = Projects.createProject(new File(folder, 'project').tap { mkdirs() }, java.awt.image.BufferedImage)
def entries = ['he', 'ihc', 'other'].collect { name ->
    def server = ImageServers.buildServer(new File(folder, "${name}.tif").toURI(), '--classname', 'ImageJServerBuilder')
    project.addImage(server.getBuilder()).tap { setImageName(name) }
}
def roi = ROIs.createRectangleROI(170, 190, 210, 170, ImagePlane.getDefaultPlane())
def imageData = entries[0].readImageData()
imageData.getHierarchy().addObject(PathObjects.createAnnotationObject(roi, PathClass.fromString('Tumor')).tap { name = 'region' })
entries[0].saveImageData(imageData)
project.syncChanges()
