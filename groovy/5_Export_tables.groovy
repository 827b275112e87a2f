// Write the per-case tables and the report again, with your corrections counted.
// Without a window: optionally --args results=FOLDER and accept.

def loader = new GroovyClassLoader(getClass().classLoader)
loader.addURL(new File('SHARED_FOLDER').toURI().toURL())
loader.loadClass('Session').run(this, 'PYTHON', 'export')
