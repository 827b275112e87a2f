import qupath.lib.images.servers.ImageServerBuilder
import qupath.lib.io.GsonTools
import qupath.lib.io.PathIO
import qupath.lib.objects.hierarchy.events.PathObjectHierarchyListener
import qupath.lib.regions.RegionRequest
import qupath.lib.scripting.QP

import java.awt.RenderingHints
import java.awt.image.BufferedImage
import java.nio.ByteBuffer
import java.util.concurrent.TimeUnit

/**
 * One action: Python decides what happens, and this class answers its calls (see qpmihc/qupath_link/link.py).
 * It only does what needs QuPath.
 */
class Session {
    static final String BATCH_CANCELLED = 'qpmihc.cancelled', OUR_IDS = '71706d69-'
    static final List<String> REQUESTS = ['state', 'snapshot', 'server', 'pixels', 'deliver', 'ask']

    final Map<Long, Object> open = [:], servers = [:]
    final Set<Long> changed = Collections.synchronizedSet(new HashSet<Long>())
    final List<Closure> cleanUps = []
    def python, window, project, current
    List args = []
    int batchIndex = 0, batchSize = 1
    boolean batchSaves = false
    Closure say = {}

    /** What a script calls. A workflow's step gives `args`, which take the place of the dialog. */
    static void run(Script script, String pythonPath, String action, List args = null) {
        def variable = { name, otherwise -> script.binding.hasVariable(name) ? script.binding.getVariable(name) : otherwise }
        def gui = gui(), session = new Session(
                python: gui == null ? new Python(pythonPath) : Python.of(gui, pythonPath),
                project: QP.getProject(), current: QP.getCurrentImageData(), say: { script.println(it) },
                args: (args ?: variable('args', null) ?: []) as List,
                batchIndex: variable('qupath.script.batchIndex', 0), batchSize: variable('qupath.script.batchSize', 1),
                batchSaves: variable('qupath.script.batchSave', false))
        if (session.batchIndex == 0)
            System.clearProperty(BATCH_CANCELLED)
        if (Boolean.getBoolean(BATCH_CANCELLED))
            return
        session.window = gui == null ? null : Session.classLoader.loadClass('Dialogs').newInstance(gui)
        try {
            session.end(session.carryOut(action))
        } finally {
            gui == null ? session.python.stop() : session.window.close()
        }
    }

    private void end(Map done) {
        def failures = done.outcome?.failures
        if (done.cancelled)
            System.setProperty(BATCH_CANCELLED, 'true')
        if (done.cancelled || done.outcome?.text)
            say(done.cancelled ? 'qpmihc: Cancelled.' : done.outcome.text)
        if (done.outcome?.text)
            window?.tell(done.outcome)
        if (window == null && (done.cancelled || failures))  // QuPath's batch mode would exit as if all were well
            Runtime.runtime.addShutdownHook(new Thread({ Runtime.runtime.halt(1) }))
        if (failures)
            throw new RuntimeException("qpmihc: ${failures.join('\n')}").tap { stackTrace = [] }
    }

    static gui() {
        try {
            return Class.forName('qupath.lib.gui.QuPathGUI', false, QP.classLoader).getInstance()
        } catch (ClassNotFoundException | LinkageError ignored) {
            return null
        }
    }

    /** Returns `cancelled` or an `outcome`; or neither, where more of a batch is to come. */
    Map carryOut(String action) {
        try {
            while (!python.turn.tryLock(100, TimeUnit.MILLISECONDS))
                stopIfCancelled()
            cleanUps << { python.turn.unlock() }
            return converse(action)
        } catch (InterruptedException ignored) {
            return [cancelled: true]
        } catch (Exception | OutOfMemoryError error) {
            return [outcome: [failures: [explain(error)], text: explain(error), panel: [:]]]
        } finally {
            cleanUps.reverse()*.call()
        }
    }

    private void stopIfCancelled() {
        if (window?.cancelled)
            throw new InterruptedException()
    }

    static String explain(Throwable error) {
        error instanceof OutOfMemoryError ? 'QuPath ran out of memory. Give it more under Edit > Preferences.' :
                error.message ?: error.toString()
    }

    private Map converse(String action) {
        def scratch = File.createTempDir('qpmihc-', '')
        cleanUps << { scratch.deleteDir() }
        Map call = null
        try {
            python.start()
            python.send(action: action, scratch: scratch.path)
            while ((call = python.poll())?.get('call') != 'done') {
                stopIfCancelled()
                if (call?.get('call') == 'say') {
                    say(call.text)
                    window?.show(call.text)
                } else if (call != null) {
                    python.send(answer(call))
                }
            }
            return call
        } finally {
            if (call?.get('call') != 'done' || call.isBroken)  // it is in the middle of something, or not to be trusted
                python.stop()
        }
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
        [project   : inProject ? project.getPath().toAbsolutePath().toString() : null,
         projectUri: project?.getPreviousURI()?.toString(),
         images    : images,
         current   : numberOf(current),
         open      : open.keySet().toList(),
         selected  : selectedRegions(current)*.getID()*.toString(),
         view      : window?.view(),
         imageType : current?.getImageType()?.name(),
         gui       : window != null,
         args      : args*.toString(),
         batchIndex: batchIndex,
         batchSize : batchSize,
         batchSaves: batchSaves]
    }

    /** A selected set of points, a correction's helper or one of our own annotations is no wish to analyse it. */
    static List selectedRegions(imageData) {
        (imageData?.getHierarchy()?.getSelectionModel()?.getSelectedObjects() ?: []).toList().findAll {
            (it.isAnnotation() || it.isTMACore()) && it.getROI().isArea() && !it.getID().toString().startsWith(OUR_IDS) &&
                    !(it.getPathClass()?.getName()?.toLowerCase() in ['ignore*', 'reviewed*'])
        }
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
        def importer = python.importer.get().newInstance(request.path)
        if (open[request.entry] != null) {
            importer.apply(open[request.entry])
        } else {
            def closed = entry(request.entry), file = closed.getEntryPath().resolve('data.qpdata').toFile()
            if (closed in window?.viewedImages()?.collect { project.getEntry(it) })
                throw new IOException("${closed.getImageName()} was opened meanwhile. Try again.")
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
        window.ask(request.title, request.questions)
    }
}
