// Train a model from the dots in this project's Region* annotations, and the cells in its Reviewed* annotations.
// Without a window: --args task=cells --args name=my-model, and optionally start, case-key and steps.

def loader = new GroovyClassLoader(getClass().classLoader)
loader.addURL(new File('SHARED_FOLDER').toURI().toURL())
loader.loadClass('Session').run(this, 'PYTHON', 'train')
