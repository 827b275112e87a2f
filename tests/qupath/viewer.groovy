// Does what each JSON line on stdin says, and then writes the image's data. See viewers.py.
import qupath.lib.images.ImageData
import qupath.lib.io.PathIO
import qupath.lib.objects.classes.PathClass
import qupath.lib.regions.ImagePlane
import qupath.lib.roi.ROIs

def loader = new GroovyClassLoader(getClass().classLoader)
loader.addURL(new File(args[0] - 'shared=').toURI().toURL())
def newUndoStack = Class.forName('qupath.lib.gui.UndoRedoManager$SerializableUndoRedoStack').getDeclaredConstructor(Object)
newUndoStack.setAccessible(true)
def server = qupath.lib.scripting.QP.getCurrentServer(), data, hierarchy, undoStack

System.in.eachLine('UTF-8') { line ->
    def (action, what, value) = new com.google.gson.Gson().fromJson(line, List)
    def chosen = what instanceof List ? hierarchy.getAllObjects(false).findAll { it.getID().toString() in what } : []
    switch (action) {
        case 'reset' -> {
            data = new ImageData(server)
            hierarchy = data.getHierarchy()
        }
        case 'import' -> hierarchy.addObjects(PathIO.readObjects(new File(what)))
        case 'remove' -> hierarchy.removeObjects(chosen, true)
        case 'classify' -> chosen.unique { it.getID() }*.setPathClass(PathClass.fromString(value))
        case 'reshape' -> {  // as the Move tool does
            hierarchy.removeObjectWithoutUpdate(chosen[0], true)
            chosen[0].setROI(ROIs.createRectangleROI(
                    value[0], value[1], value[2] - value[0], value[3] - value[1], ImagePlane.getDefaultPlane()))
            hierarchy.addObject(chosen[0])
        }
        case 'apply' -> loader.loadClass('Importer').newInstance(what).apply(data)
        case 'undo' -> hierarchy.setHierarchy(undoStack.undoOnce())
    }
    if (action == 'reset')
        undoStack = newUndoStack.newInstance(hierarchy)
    else if (action != 'undo')
        undoStack.addLatest(hierarchy, 100)
    new File(args[1] - 'folder=', 'data.qpdata').withOutputStream { PathIO.writeImageData(it, data) }
    System.out.println('DONE')
}
