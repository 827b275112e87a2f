// A project of four views of one synthetic image. Python can read all but the last, whose channels QuPath reorders.
import qupath.lib.images.servers.*
import qupath.lib.objects.PathObjects
import qupath.lib.objects.classes.PathClass
import qupath.lib.projects.Projects
import qupath.lib.regions.*
import qupath.lib.roi.ROIs

def folder = new File(args[0] - 'folder='), plane = ImagePlane.getDefaultPlane()
def view = { new TransformedServerBuilder(ImageServers.buildServer(new File(folder, it).toURI(), '--classname', 'ImageJServerBuilder')) }
def servers = [plain  : view('rgb.tif').build(),
               rotated: view('rgb.tif').rotate(RotatedImageServer.Rotation.ROTATE_90).build(),
               cropped: view('rgb.tif').crop(ImageRegion.createInstance(32, 16, 560, 480, 0, 0)).build(),
               swapped: view('bgr.tif').reorderRGB('BGR').build()]
def project = Projects.createProject(new File(folder, 'project').tap { mkdirs() }, java.awt.image.BufferedImage)
servers.each { name, server ->
    def entry = project.addImage(server.getBuilder())
    entry.setImageName(name)
    entry.putMetadataValue('Case', name in ['plain', 'rotated'] ? 'A' : 'B')
    def imageData = entry.readImageData()
    def region = PathObjects.createAnnotationObject(ROIs.createRectangleROI(20, 30, 400, 420, plane), PathClass.fromString('Tumor'))
    region.setName('region')
    region.addChildObjects([
            PathObjects.createAnnotationObject(ROIs.createRectangleROI(30, 40, 30, 30, plane), PathClass.fromString('Ignore*')),
            PathObjects.createAnnotationObject(ROIs.createPointsROI(100, 100, plane), PathClass.fromString('CD8')),
            PathObjects.createDetectionObject(ROIs.createEllipseROI(200, 200, 9, 9, plane), PathClass.fromString('Other tool'))])
    imageData.getHierarchy().addObject(region)
    entry.saveImageData(imageData)
}
project.syncChanges()
