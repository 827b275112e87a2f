import com.google.gson.Gson
import groovy.transform.CompileStatic
import org.locationtech.jts.geom.Geometry
import org.locationtech.jts.io.WKBReader
import qupath.lib.common.ColorTools
import qupath.lib.images.ImageData
import qupath.lib.measurements.MeasurementList
import qupath.lib.measurements.MeasurementListFactory
import qupath.lib.objects.PathObject
import qupath.lib.objects.PathObjects
import qupath.lib.objects.classes.PathClass
import qupath.lib.plugins.workflow.DefaultScriptableWorkflowStep
import qupath.lib.regions.ImagePlane
import qupath.lib.roi.GeometryROI
import qupath.lib.roi.GeometryTools
import qupath.lib.roi.PolygonROI
import qupath.lib.roi.ROIs
import qupath.lib.roi.interfaces.ROI

import java.lang.reflect.Constructor
import java.nio.ByteBuffer

/** Applies a parcel, which qpmihc/qupath_link/parcel.py writes and describes. The scripts and write-back both use it. */
@CompileStatic
class Importer {
    static final int FORMAT = 2, NO_SHAPE = 0, POINT = 1, RING = 2, PARENT_AT = 48, COLOR_AT = 52, FIXED_BYTES = 56
    static final int NEAR_COLOR = 80

    static class Description {
        int format, objectCount, removeCount
        String regionPrefix
        List<NamedColor> classes
        List<Batch> batches
        Ledger ledger
        String[] step
    }

    static class Ledger {
        String key, rootKey, imports
        String[] outdated
    }

    static class NamedColor {
        String name
        int color
        Integer stain
    }

    static class Batch {
        String kind
        int count
        String[] measurements, names, parents
    }

    final File folder
    final Description about
    final List<PathClass> classes
    // QuPath's public ways make an object of each vertex, and make even a long outline a polygon ROI, slow to use.
    private final Constructor<PolygonROI> polygonROI =
            PolygonROI.getDeclaredConstructor(float[], float[], ImagePlane, boolean)
    private final Constructor<GeometryROI> geometryROI = GeometryROI.getDeclaredConstructor(Geometry, ImagePlane)
    private final WKBReader wkbReader = new WKBReader(GeometryTools.getDefaultFactory())

    Importer(String path) {
        folder = new File(path)
        about = new Gson().fromJson(new File(folder, 'parcel.json').getText('UTF-8'), Description)
        if (about.format != FORMAT)
            throw new IOException("These objects are in format ${about.format}. Run qpmihc install-scripts again.")
        classes = about.classes.collect { visibleClass(it) }
        geometryROI.setAccessible(true)
        polygonROI.setAccessible(true)
    }

    private static PathClass visibleClass(NamedColor wanted) {
        PathClass known = PathClass.fromString(wanted.name, wanted.color)
        if (wanted.stain != null && distance(known.getColor(), wanted.stain) < NEAR_COLOR)
            known.setColor(wanted.color)
        return known
    }

    private static double distance(int one, int other) {
        double red = ColorTools.red(one) - ColorTools.red(other), green = ColorTools.green(one) - ColorTools.green(other)
        Math.hypot(Math.hypot(red, green), (double) (ColorTools.blue(one) - ColorTools.blue(other)))
    }

    /** The classes to add to a project's list. An empty list stands for QuPath's usual ones, which must not be lost. */
    List<PathClass> missingClasses(Collection<PathClass> listed) {
        List<String> usual = listed.any { it.name } ? [] : ['Tumor', 'Stroma', 'Immune cells', 'Necrosis', 'Other',
                                                            'Region*', 'Ignore*', 'Positive', 'Negative']
        (usual.collect { PathClass.fromString(it) } + classes).unique(false).findAll { !listed.contains(it) }
    }

    /** Everything is built before the hierarchy is touched, so that a failure or a cancellation changes nothing. */
    void apply(ImageData imageData) {
        def hierarchy = imageData.getHierarchy()
        Collection<PathObject> present = hierarchy.getAllObjects(false)
        if (present.size() != about.objectCount)
            throw new IOException("QuPath sees ${present.size()} objects in the image, where qpmihc saw ${about.objectCount}.")
        Map<UUID, PathObject> byId = new HashMap<>()
        for (PathObject object : present)
            byId.put(object.getID(), object)
        Set<PathObject> removed = new HashSet<>()
        Map<PathObject, List<PathObject>> added = new LinkedHashMap<>()
        List<Runnable> measuring = []
        try (def records = open('objects.bin'); def shapes = open('shapes.bin'); def nuclei = open('nuclei.bin')) {
            Set<UUID> removedIds = new HashSet<>()
            for (int i = 0; i < about.removeCount; i++)
                removedIds.add(new UUID(records.readLong(), records.readLong()))
            for (PathObject object : present)  // a file imported twice by hand leaves two objects with one id
                if (removedIds.contains(object.getID()))
                    removed.add(object)
            for (Batch batch : about.batches) {
                if (batch.kind == 'existing')
                    measuring.add(measurer(batch, records, byId))
                else
                    build(batch, records, shapes, nuclei, byId, hierarchy.getRootObject(), added)
            }
        }
        byte[] ledger = about.ledger ? new File(folder, 'ledger.parquet').getBytes() : null
        synchronized (hierarchy) {
            hierarchy.getSelectionModel().deselectObjects(removed)
            remove(removed)
            added.each { parent, children ->
                parent.addChildObjects(children)
                if (parent.isAnnotation() && children)  // dragging it would leave its cells behind
                    parent.setLocked(true)
            }
            measuring*.run()
            if (about.ledger) {
                about.ledger.outdated.each { String key -> imageData.removeProperty(key) }
                imageData.setProperty(about.ledger.key, ledger)
                hierarchy.getRootObject().getMetadata().put(about.ledger.rootKey, about.ledger.imports)
            }
        }
        if (about.step)
            imageData.getHistoryWorkflow().addStep(new DefaultScriptableWorkflowStep(about.step[0], about.step[1]))
        hierarchy.fireHierarchyChangedEvent(this)
    }

    private DataInputStream open(String name) {
        new DataInputStream(new BufferedInputStream(new FileInputStream(new File(folder, name)), 1 << 20))
    }

    private static PathObject find(Map<UUID, PathObject> byId, UUID id) {
        PathObject found = byId.get(id)
        if (found == null)
            throw new IOException("The image has no object ${id}. Save it in QuPath, and run this again.")
        return found
    }

    private void build(Batch batch, DataInputStream records, DataInputStream shapes, DataInputStream nuclei,
                       Map<UUID, PathObject> byId, PathObject root, Map<PathObject, List<PathObject>> added) {
        List<List<PathObject>> families = [added.computeIfAbsent(root) { [] as List<PathObject> }]
        for (String id : batch.parents)
            families.add(added.computeIfAbsent(find(byId, UUID.fromString(id))) { [] as List<PathObject> })
        boolean annotations = batch.kind == 'locked' || batch.kind == 'annotations'
        ByteBuffer record = ByteBuffer.allocate(FIXED_BYTES + 4 * batch.measurements.length)
        for (int i = 0; i < batch.count; i++) {
            if (Thread.interrupted())
                throw new InterruptedException()
            records.readFully(record.clear().array())
            PathObject object = object(batch, annotations, record, shapes, nuclei)
            families.get(record.getInt(PARENT_AT) + 1).add(object)
            if (annotations) {
                object.setLocked(batch.kind == 'locked')
                byId.put(object.getID(), object)
            }
        }
    }

    private PathObject object(Batch batch, boolean annotation, ByteBuffer record, DataInputStream shapes,
                              DataInputStream nuclei) {
        UUID id = new UUID(record.getLong(), record.getLong())
        int shape = record.getInt(), size = record.getInt(), nucleusShape = record.getInt(), nucleusSize = record.getInt()
        int pathClass = record.getInt(), name = record.getInt()
        ImagePlane plane = ImagePlane.getPlane(record.getInt(), record.getInt())
        ROI outline = roi(shape, shapes.readNBytes(size), plane)
        ROI nucleus = nucleusShape == NO_SHAPE ? null : roi(nucleusShape, nuclei.readNBytes(nucleusSize), plane)
        MeasurementList values = MeasurementListFactory.createMeasurementList(
                batch.measurements.length, MeasurementList.MeasurementListType.FLOAT)
        put(batch.measurements, record.position(FIXED_BYTES), values)
        PathObject object = annotation ? PathObjects.createAnnotationObject(outline, null, values) :
                batch.kind == 'cells' ? PathObjects.createCellObject(outline, nucleus, null, values) :
                        PathObjects.createDetectionObject(outline, null, values)
        object.setID(id)
        if (pathClass >= 0)
            object.setPathClass(classes.get(pathClass))
        if (name >= 0)
            object.setName(batch.names[name])
        if (record.getInt(COLOR_AT) != 0)
            object.setColor(record.getInt(COLOR_AT))
        return object
    }

    private ROI roi(int shape, byte[] bytes, ImagePlane plane) {
        ByteBuffer xy = ByteBuffer.wrap(bytes)
        if (shape == POINT)
            return ROIs.createPointsROI((double) xy.getFloat(), (double) xy.getFloat(), plane)
        if (shape != RING)
            return geometryROI.newInstance(wkbReader.read(bytes), plane)
        int count = (bytes.length >> 3) - 1  // the last vertex repeats the first
        float[] x = new float[count], y = new float[count]
        for (int i = 0; i < count; i++) {
            x[i] = xy.getFloat()
            y[i] = xy.getFloat()
        }
        return polygonROI.newInstance(x, y, plane, Boolean.FALSE)
    }

    private Runnable measurer(Batch batch, DataInputStream records, Map<UUID, PathObject> byId) {
        int size = FIXED_BYTES + 4 * batch.measurements.length
        ByteBuffer table = ByteBuffer.wrap(records.readNBytes(batch.count * size))
        List<PathObject> objects = new ArrayList<>(batch.count)
        for (int at = 0; at < table.capacity(); at += size)
            objects.add(find(byId, new UUID(table.getLong(at), table.getLong(at + 8))))
        return { ->
            for (int i = 0; i < batch.count; i++) {
                MeasurementList values = objects.get(i).getMeasurementList()
                if (!objects.get(i).isDetection())
                    new ArrayList<String>(values.keySet()).each { if (it.startsWith(about.regionPrefix)) values.remove(it) }
                put(batch.measurements, table.position(i * size + FIXED_BYTES), values)
            }
        } as Runnable
    }

    private static void put(String[] names, ByteBuffer record, MeasurementList values) {
        for (int i = 0; i < names.length; i++) {
            float value = record.getFloat()
            if (!Float.isNaN(value) || values.containsKey(names[i]))
                values.put(names[i], (double) value)
        }
        values.close()
    }

    /** Whatever lay under a removed object moves up to the nearest one that stays. */
    private static void remove(Set<PathObject> removed) {
        Map<PathObject, Set<PathObject>> leaving = new HashMap<>()
        for (PathObject object : removed) {
            leaving.computeIfAbsent(object.getParent()) { new HashSet<PathObject>() }.add(object)
            if (object.hasChildObjects()) {
                PathObject heir = object.getParent()
                while (removed.contains(heir))
                    heir = heir.getParent()
                heir.addChildObjects(object.getChildObjects().findAll { !removed.contains(it) }.toList())
            }
        }
        leaving.each { parent, children -> parent.removeChildObjects(children) }
    }
}
