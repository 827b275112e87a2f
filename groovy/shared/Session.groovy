import com.google.gson.Gson
import com.google.gson.GsonBuilder
import com.google.gson.ToNumberPolicy
import qupath.lib.images.servers.ImageServerBuilder
import qupath.lib.io.GsonTools
import qupath.lib.io.PathIO
import qupath.lib.objects.hierarchy.events.PathObjectHierarchyListener
import qupath.lib.regions.RegionRequest
import qupath.lib.scripting.QP

import java.awt.RenderingHints
import java.awt.image.BufferedImage
import java.nio.ByteBuffer
import java.util.concurrent.Callable
import java.util.concurrent.FutureTask
import java.util.concurrent.LinkedBlockingQueue
import java.util.concurrent.TimeUnit

/**
 * Starts Python and answers its requests, one JSON line each (see qpmihc/qupath_link/link.py).
 * Python decides what happens. This class only does what needs QuPath.
 */
class Session {
    static final int CANCELLED = 3
    static final String BATCH_CANCELLED = 'qpmihc.cancelled'
    static final List<String> REQUESTS = ['state', 'snapshot', 'server', 'pixels', 'deliver', 'ask', 'tell', 'fail']

    final Gson gson = new GsonBuilder().setObjectToNumberStrategy(ToNumberPolicy.LONG_OR_DOUBLE).serializeNulls().create()
    final project = QP.getProject()
    final current = QP.getCurrentImageData()
    final Map<Long, Object> open = [:], servers = [:]
    final Set<Long> changed = Collections.synchronizedSet(new HashSet<Long>())
    final List<Closure> cleanUps = []
    final FutureTask<Class> importerClass = new FutureTask({ Session.classLoader.loadClass('Importer') } as Callable)
    Script script
    def window, failure

    static void run(Script script, String python, String action) {
        def session = new Session(script: script)
        if (session.variable('qupath.script.batchIndex', 0) == 0)
            System.clearProperty(BATCH_CANCELLED)
        try {
            if (Boolean.getBoolean(BATCH_CANCELLED))
                throw new InterruptedException()
            if (gui() != null)
                session.openWindow()
            session.converse(python, action)
        } catch (InterruptedException ignored) {
            System.setProperty(BATCH_CANCELLED, 'true')
            throw session.report('Cancelled.', false)
        } catch (Exception | OutOfMemoryError error) {
            throw session.report(explain(error), true)
        } finally {
            session.cleanUps.reverse()*.call()
        }
    }

    static String explain(Throwable error) {
        error instanceof OutOfMemoryError ? 'QuPath ran out of memory. Give it more under Edit > Preferences.' :
                error.message ?: error.toString()
    }

    Exception report(String message, boolean show) {
        if (gui() == null)  // QuPath's batch mode logs an error and then exits as if all were well
            Runtime.runtime.addShutdownHook(new Thread({ Runtime.runtime.halt(1) }))
        else if (show)
            window?.tell(message, true)
        return new RuntimeException("qpmihc: ${message}")
    }

    static gui() {
        try {
            return Class.forName('qupath.lib.gui.QuPathGUI', false, QP.classLoader).getInstance()
        } catch (ClassNotFoundException | LinkageError ignored) {
            return null
        }
    }

    void openWindow() {
        window = getClass().classLoader.loadClass('Dialogs').newInstance(gui())
        cleanUps << { window.close() }
    }

    void converse(String python, String action) {
        if (!new File(python).isFile())
            throw new IOException("Python is no longer at ${python}. Run qpmihc install-scripts again.")
        def scratch = File.createTempDir('qpmihc-', '')
        cleanUps << { scratch.deleteDir() }
        def builder = new ProcessBuilder(python, '-P', '-X', 'utf8', '-m', 'qpmihc.qupath_link', action, scratch.path)
        // QuPath's launcher points these at its own libraries.
        builder.environment().keySet().removeAll(['LD_LIBRARY_PATH', 'DYLD_LIBRARY_PATH', '_JPACKAGE_LAUNCHER'])
        def process = builder.start()
        cleanUps << {
            (process.descendants().toList() + process.toHandle())*.destroyForcibly()
            process.onExit().join()
        }
        Thread.startDaemon { importerClass.run() }  // it compiles while Python works
        def lines = new LinkedBlockingQueue<List>(), recent = []
        [request: process.inputStream, message: process.errorStream].each { kind, stream ->
            Thread.startDaemon {
                try {
                    stream.eachLine('UTF-8') { lines << [kind, it] }
                } catch (IOException ignored) {  // the process was ended
                } finally {
                    lines << ['end', null]
                }
            }
        }
        def replies = new PrintStream(process.outputStream, true, 'UTF-8')
        for (int streams = 2; streams > 0;) {
            def (kind, line) = lines.poll(200, TimeUnit.MILLISECONDS) ?: []
            if (window?.cancelled)
                throw new InterruptedException()
            if (kind == 'request')
                replies.println(gson.toJson(answer(gson.fromJson(line, Map))))
            if (kind == 'message') {
                recent = (recent << line).takeRight(8)
                script.println(line)
                window?.show(line)
            }
            streams -= kind == 'end' ? 1 : 0
        }
        if (process.waitFor() == CANCELLED)
            throw new InterruptedException()
        if (process.exitValue() != 0)
            throw new IOException(failure ?: "Python stopped with status ${process.exitValue()}.\n${recent.join('\n')}")
    }

    Map answer(Map request) {
        try {
            assert request.call in REQUESTS
            return [value: invokeMethod(request.call, request)]
        } catch (InterruptedException cancelled) {
            throw cancelled
        } catch (Exception | OutOfMemoryError error) {
            return [error: explain(error)]
        }
    }

    def variable(String name, otherwise) {
        script.binding.hasVariable(name) ? script.binding.getVariable(name) : otherwise
    }

    def entry(long id) {
        project.getImageList().find { it.getID() == id.toString() }
    }

    /** An image outside a project has the number 0. */
    Long numberOf(imageData) {
        imageData == null ? null : (project?.getEntry(imageData)?.getID() ?: '0') as Long
    }

    Map state(Map request) {
        // In a batch, the script's copy of an image is the one that QuPath saves, whatever a viewer shows.
        [*(window?.viewedImages() ?: []), current].findAll().each { open[numberOf(it)] = it }
        open.each { id, imageData ->
            def listener = { changed << id } as PathObjectHierarchyListener
            imageData.getHierarchy().addListener(listener)
            cleanUps << { imageData.getHierarchy().removeListener(listener) }
        }
        def inProject = project != null && numberOf(current) != 0
        def images = !inProject ? [] : project.getImageList().collect {
            describe(it.getID() as Long, it.getOriginalImageName(), it.getMetadataMap(), it.getServerBuilder())
        }
        if (numberOf(current) == 0)
            images << describe(0, current.getServer().getMetadata().getName(), [:], null)
        [pid       : ProcessHandle.current().pid(),
         project   : inProject ? project.getPath().toAbsolutePath().toString() : null,
         projectUri: project?.getPreviousURI()?.toString(),
         images    : images,
         current   : numberOf(current),
         open      : open.keySet().toList(),
         selected  : current?.getHierarchy()?.getSelectionModel()?.getSelectedObjects()
                 ?.findAll { it.isAnnotation() || it.isTMACore() }?.collect { it.getID().toString() } ?: [],
         gui       : window != null,
         args      : variable('args', null) ?: [],
         batchIndex: variable('qupath.script.batchIndex', 0),
         batchSize : variable('qupath.script.batchSize', 1),
         batchSaves: variable('qupath.script.batchSave', false)]
    }

    Map describe(long id, String name, Map metadata, saved) {
        // From 0.6, an image's data can be had without opening its file, which may have moved.
        def data = open[id]
        def builder = data?.respondsTo('getServerBuilder') ? data.getServerBuilder() : data?.getServer()?.getBuilder()
        [entryID      : id, imageName: name, metadata: metadata,
         serverBuilder: GsonTools.getInstance().toJsonTree(builder ?: saved, ImageServerBuilder.ServerBuilder)]
    }

    /** Write an open image as it stands, without saving it in the project. */
    void snapshot(Map request) {
        def file = new File(request.path)
        if (changed.remove(request.entry) || !file.exists())
            file.withOutputStream { PathIO.writeImageData(it, open[request.entry]) }
    }

    def serverOf(long id) {
        open[id]?.getServer() ?: servers.computeIfAbsent(id) {
            def built = entry(id).getServerBuilder().build()
            cleanUps << { built.close() }
            return built
        }
    }

    Map server(Map request) {
        def server = serverOf(request.entry), calibration = server.getPixelCalibration()
        [size       : [server.getWidth(), server.getHeight()], isRgb: server.isRGB(), isPyramid: server.nResolutions() > 1,
         pixelSizeUm: calibration.hasPixelSizeMicrons() ?
                 [calibration.getPixelWidthMicrons(), calibration.getPixelHeightMicrons()] : null]
    }

    /** Write a region's pixels as ARGB integers. */
    void pixels(Map request) {
        def server = serverOf(request.entry)
        def (int x, int y, int width, int height, int step, int z, int t) = request.region
        def read = server.readRegion(
                RegionRequest.createInstance(server.getPath(), step, x * step, y * step, width * step, height * step, z, t))
        def image = new BufferedImage(width, height, BufferedImage.TYPE_INT_ARGB), graphics = image.createGraphics()
        graphics.setRenderingHint(RenderingHints.KEY_INTERPOLATION, RenderingHints.VALUE_INTERPOLATION_BILINEAR)
        graphics.drawImage(read, 0, 0, width, height, null)
        graphics.dispose()
        def bytes = ByteBuffer.allocate(4 * width * height)
        bytes.asIntBuffer().put(image.getRaster().getDataBuffer().getData() as int[])
        new File(request.path).bytes = bytes.array()
    }

    /** Returns false, having done nothing, if the image was edited since the parcel was made for it. */
    boolean deliver(Map request) {
        if (request.entry in changed)
            return false
        def importer = importerClass.get().newInstance(request.path)
        if (open[request.entry] != null) {
            importer.apply(open[request.entry])
        } else {
            def closed = entry(request.entry), file = closed.getEntryPath().resolve('data.qpdata').toFile()
            if (closed in window?.viewedImages()?.collect { project.getEntry(it) })
                throw new IOException("${closed.getImageName()} was opened meanwhile. Run the script again.")
            def imageData = closed.readImageData()
            try {
                importer.apply(imageData)
                if (file.lastModified() != request.savedAt)
                    return false
                closed.saveImageData(imageData)
            } finally {
                (imageData instanceof AutoCloseable ? imageData : imageData.getServer()).close()
            }
        }
        if (window != null)
            window.addClasses(importer)
        else if (project != null)
            project.setPathClasses(project.getPathClasses() + importer.missingClasses(project.getPathClasses()))
        return true
    }

    Map ask(Map request) {
        window.ask(request.title, request.fields)
    }

    void tell(Map request) {
        window?.tell(request.text, false)
    }

    void fail(Map request) {
        failure = request.text
    }
}
