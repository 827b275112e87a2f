import com.google.gson.Gson
import com.google.gson.GsonBuilder
import com.google.gson.ToNumberPolicy

import java.util.concurrent.Callable
import java.util.concurrent.FutureTask
import java.util.concurrent.LinkedBlockingQueue
import java.util.concurrent.TimeUnit
import java.util.concurrent.locks.ReentrantLock

/** The Python process, and the pipes to it. It starts when it is needed, and ends with QuPath at the latest. */
class Python {
    static final Map ENDED = [call: 'ended']

    final Gson gson = new GsonBuilder().setObjectToNumberStrategy(ToNumberPolicy.LONG_OR_DOUBLE).serializeNulls().create()
    final ReentrantLock turn = new ReentrantLock(true)
    final FutureTask<Class> importer = new FutureTask({ Python.classLoader.loadClass('Importer') } as Callable)
    final String path
    private Process process
    private PrintStream replies
    private LinkedBlockingQueue<Map> calls
    private Thread listener
    private volatile List<String> lastWords = []

    Python(String path) {
        this.path = path
    }

    /** The one that the panel and all scripts share. Each script has classes of its own, so the window keeps it. */
    static of(gui, String path) {
        def kept = gui.getStage().getProperties()
        synchronized (kept) {
            return kept.computeIfAbsent("qpmihc ${path}".toString()) { new Python(path) }
        }
    }

    void start() {
        if (process?.isAlive())
            return
        if (!new File(path).isFile())
            throw new IOException("Python is no longer at ${path}. Run qpmihc install-scripts again.")
        def builder = new ProcessBuilder(
                path, '-P', '-X', 'utf8', '-m', 'qpmihc.qupath_link', ProcessHandle.current().pid().toString())
        // QuPath's launcher points these at its own libraries.
        builder.environment().keySet().removeAll(['LD_LIBRARY_PATH', 'DYLD_LIBRARY_PATH', '_JPACKAGE_LAUNCHER'])
        process = builder.start()
        replies = new PrintStream(process.outputStream, true, 'UTF-8')
        def queue = calls = new LinkedBlockingQueue<Map>()
        lastWords = []
        listen(process.inputStream, { queue << gson.fromJson(it, Map) }, { queue << ENDED })
        listener = listen(process.errorStream, { lastWords = (lastWords + it).takeRight(8) }, {})
        Thread.startDaemon { importer.run() }  // it compiles while Python loads
    }

    private static Thread listen(InputStream stream, Closure onLine, Closure onEnd) {
        Thread.startDaemon {
            try {
                stream.eachLine('UTF-8') { String line -> onLine(line) }
            } catch (IOException ignored) {  // the process was ended
            } finally {
                onEnd()
            }
        }
    }

    void send(Map message) {
        replies.println(gson.toJson(message))
    }

    /** Python's next call, or null after a short wait. */
    Map poll() {
        Map call = calls.poll(100, TimeUnit.MILLISECONDS)
        if (call != ENDED)
            return call
        listener.join(1000)
        throw new IOException("Python stopped with status ${process.waitFor()}.\n${lastWords.join('\n')}")
    }

    void stop() {
        if (process == null)
            return
        (process.descendants().toList() + process.toHandle())*.destroyForcibly()
        process.onExit().join()
    }
}
