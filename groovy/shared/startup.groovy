// QuPath runs this when it starts. It adds the menu Extensions > qpmihc, and the qpmihc tab.

def loader = new GroovyClassLoader(getClass().classLoader), gui = qupath.lib.gui.QuPathGUI.getInstance()
loader.addURL(new File('SHARED_FOLDER').toURI().toURL())
Thread.startDaemon { loader.loadClass('Panel').install(gui, 'PYTHON') }
