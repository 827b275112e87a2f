// Measure distances and bands on the detections that this image has, whichever tool made them.
// Without a window: --args target=Tumor, and optionally scope, case-key, accept, bands and out.

def loader = new GroovyClassLoader(getClass().classLoader)
loader.addURL(new File('SHARED_FOLDER').toURI().toURL())
loader.loadClass('Session').run(this, 'PYTHON', 'measure')
