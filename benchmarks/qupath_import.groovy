// Times one way of getting objects into a hierarchy. Arguments: the way, its input, the shared folder, a .qpdata to write.
import qupath.lib.images.ImageData
import qupath.lib.images.servers.WrappedBufferedImageServer
import qupath.lib.io.PathIO
import qupath.lib.objects.PathDetectionObject
import qupath.lib.regions.ImageRegion

import java.awt.image.BufferedImage
import java.lang.management.ManagementFactory

def (way, source, shared, saved) = args as List
def timed = { String name, Closure action ->
    def cpu = { ProcessHandle.current().info().totalCpuDuration().get().toMillis() }
    long started = System.nanoTime(), used = cpu()
    action()
    println "TIMED ${name} ${(System.nanoTime() - started) / 1e9}"
    println "TIMED ${name}_cpu ${(cpu() - used) / 1000}"
}
def canvas = new BufferedImage(1024, 1024, BufferedImage.TYPE_INT_RGB)
def imageData = new ImageData(new WrappedBufferedImageServer('benchmark', canvas)), hierarchy = imageData.getHierarchy()
def importer
if (way == 'parcel')
    timed('compile') { importer = new GroovyClassLoader(getClass().classLoader).parseClass(new File(shared, 'Importer.groovy')) }
sleep 2000  // the scripts compile while Python works, so the JIT has settled by the time of the import
timed('import') {
    if (way == 'parcel')
        importer.newInstance(source).apply(imageData)
    else if (way == 'geojson')
        hierarchy.addObjects(PathIO.readObjects(new File(source)))
    else
        hierarchy.setHierarchy(PathIO.readHierarchy(new File(source)))
}
System.gc()
println "TIMED heap ${ManagementFactory.memoryMXBean.heapMemoryUsage.used / 2**20}"
println "TIMED count ${hierarchy.nObjects()}"

// What the viewer does for a screenful: find the objects, draw their outlines, and see which lies under the pointer.
def view = { int x, int y ->
    def graphics = canvas.createGraphics()
    graphics.translate(-x, -y)
    def region = ImageRegion.createInstance(x, y, 1024, 1024, 0, 0), found = new HashSet()
    hierarchy.respondsTo('getAllDetectionsForRegion') ? hierarchy.getAllDetectionsForRegion(region, found)
                                                      : hierarchy.getObjectsForRegion(PathDetectionObject, region, found)
    found.each {
        graphics.draw(it.getROI().getShape())
        it.getROI().contains(x + 500, y + 500)
    }
}
view(0, 0)
timed('view') { view(3000, 1000) }
if (saved != '-')
    timed('save') { PathIO.writeImageData(new File(saved), imageData) }
