// Find and classify cells in the selected annotations, this image or the whole project.
// Without a window: --args model=cd138, and optionally scope, regions, case-key, accept, threshold, gate, bands and out.

def loader = new GroovyClassLoader(getClass().classLoader)
loader.addURL(new File('SHARED_FOLDER').toURI().toURL())
loader.loadClass('Session').run(this, 'PYTHON', 'run')
