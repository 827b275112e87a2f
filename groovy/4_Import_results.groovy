// Bring a result folder, made by qpmihc run on any computer, into this project.
// Without a window: --args results=FOLDER, and optionally scope and bands.

def loader = new GroovyClassLoader(getClass().classLoader)
loader.addURL(new File('SHARED_FOLDER').toURI().toURL())
loader.loadClass('Session').run(this, 'PYTHON', 'import')
