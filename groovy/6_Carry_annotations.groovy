// Align another image of this project, such as the neighbouring H&E section, to this one, and bring its annotations over.
// Without a window: --args from=IMAGE, and optionally control-points.

def loader = new GroovyClassLoader(getClass().classLoader)
loader.addURL(new File('SHARED_FOLDER').toURI().toURL())
loader.loadClass('Session').run(this, 'PYTHON', 'carry')
