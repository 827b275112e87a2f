import javafx.application.Platform
import javafx.beans.property.SimpleBooleanProperty
import javafx.beans.value.ChangeListener
import javafx.geometry.Insets
import javafx.scene.control.*
import javafx.scene.layout.FlowPane
import javafx.scene.layout.HBox
import javafx.scene.layout.Priority
import javafx.scene.layout.VBox
import org.slf4j.LoggerFactory
import qupath.lib.objects.hierarchy.events.PathObjectHierarchyListener
import qupath.lib.objects.hierarchy.events.PathObjectSelectionListener

import java.util.concurrent.Executors

/** The tab beside the viewer, and the menu Extensions > qpmihc. Each button orders one action of Python's. */
class Panel extends Window {
    static final Map<String, String> MENU = [
            'Run a model...': 'run', 'Train a model...': 'train', 'Evaluate a model...': 'evaluate',
            'Measure distances...': 'measure', 'Import results...': 'import', 'Export tables...': 'export',
            'Carry annotations...': 'carry']
    static final List<String> NO_OPTIONS = ['model', 'scope', 'accept']

    final python
    final Python app
    final worker = Executors.newSingleThreadExecutor { job -> new Thread(job, 'qpmihc').tap { daemon = true } }
    final busy = new SimpleBooleanProperty()
    final Tab tab = new Tab(text: 'qpmihc', closable: false)
    final ComboBox<String> model = new ComboBox(promptText: 'Choose a model', maxWidth: Double.MAX_VALUE)
    final Label purpose = new Label(wrapText: true)
    final Button run = new Button(maxWidth: Double.MAX_VALUE, style: '-fx-font-weight: bold')
    final CheckBox wholeProject = new CheckBox('On the whole project')
    final VBox options = new VBox(4)
    final Results results = new Results(this)
    final PathObjectSelectionListener onSelection = { now, before, all -> Platform.runLater { nameRun() } }
    final PathObjectHierarchyListener onEdit = { event -> Platform.runLater { results.stale.visible |= !busy.get() } }
    Map<String, Map> questions = [:]
    Map<String, ComboBox> boxes = [:]
    Map<String, String> purposes = [:]
    boolean isDescribed
    volatile String appAddress

    /** What QuPath's startup script calls. No Python starts until the tab is shown. */
    static void install(gui, String pythonPath) {
        onScreen {
            if (!gui.getAnalysisTabPane().tabs.any { it.text == 'qpmihc' })
                new Panel(gui, pythonPath).addToWindow()
        }
    }

    Panel(gui, String pythonPath) {
        super(gui)
        python = Python.of(gui, pythonPath)
        app = new Python(pythonPath)
    }

    void addToWindow() {
        tab.content = new ScrollPane(content: layOut(), fitToWidth: true, hbarPolicy: ScrollPane.ScrollBarPolicy.NEVER)
        def tabs = gui.getAnalysisTabPane().tabs
        tabs.add(Math.min(3, tabs.size()), tab)  // at the end, a narrow pane would hide it
        def items = gui.getMenu('Extensions>qpmihc', true).items
        items.addAll(new MenuItem(text: 'Show the panel', onAction: { reveal() }), new SeparatorMenuItem())
        MENU.each { text, action ->
            def item = new MenuItem(text: text, onAction: { reveal(); order(action, []) })
            item.disableProperty().bind(busy)
            items.add(item)
        }
        items.add(new MenuItem(text: 'Count in snapshots', onAction: { reveal(); openApp() }))
        tab.selectedProperty().addListener({ _, was, now -> describeIfShown() } as ChangeListener)
        model.valueProperty().addListener({ _, was, now -> chose(now) } as ChangeListener)
        wholeProject.onAction = { nameRun() }
        gui.imageDataProperty().addListener({ _, was, now -> opened(was, now) } as ChangeListener)
        opened(null, gui.getImageData())
    }

    VBox layOut() {
        def cancel = new Button(text: 'Cancel', onAction: { cancelled = true }, minWidth: Control.USE_PREF_SIZE)
        def progress = new VBox(4, new HBox(6, bar, cancel), status)
        HBox.setHgrow(bar, Priority.ALWAYS)
        progress.visibleProperty().bind(busy)
        progress.managedProperty().bind(busy)
        run.onAction = { order('run', runArguments()) }
        run.disableProperty().bind(busy.or(model.valueProperty().isNull()))
        def evaluate = new Button(text: 'Evaluate', onAction: { order('evaluate', modelArguments()) },
                tooltip: new Tooltip("Score the model against your dots in the project's Region* annotations"))
        evaluate.disableProperty().bind(run.disableProperty())
        results.box.disableProperty().bind(busy)
        def more = new TitledPane(text: 'Options', content: options, expanded: false, animated: false)
        def others = new FlowPane(6, 6, evaluate, new Button(text: 'Count in snapshots', onAction: { openApp() }))
        new VBox(8, model, purpose, run, wholeProject, more, progress, results.box, new Separator(), others)
                .tap { padding = new Insets(8) }
    }

    void reveal() {
        gui.showAnalysisPaneProperty().set(true)
        gui.getAnalysisTabPane().selectionModel.select(tab)
    }

    void opened(before, now) {
        before?.getHierarchy()?.getSelectionModel()?.removePathObjectSelectionListener(onSelection)
        now?.getHierarchy()?.getSelectionModel()?.addPathObjectSelectionListener(onSelection)
        before?.getHierarchy()?.removeListener(onEdit)
        now?.getHierarchy()?.addListener(onEdit)
        results.show([:])
        isDescribed = false
        nameRun()
        describeIfShown()
    }

    String scope() {
        wholeProject.selected ? 'project' : Session.selectedRegions(gui.getImageData()) ? 'selected' : 'image'
    }

    void nameRun() {
        wholeProject.disable = gui.getProject() == null
        wholeProject.selected &= !wholeProject.disable
        run.text = [project: 'Run on the project', selected: 'Run on the selection', image: 'Run on this image'][scope()]
    }

    void describeIfShown(String chosen = null) {
        if (!tab.selected || isDescribed)
            return
        if (gui.getImageData() == null) {
            results.show(lines: ['Open an image, and draw an annotation round the tissue.'])
            return
        }
        isDescribed = true
        order('describe', []) { Map outcome ->
            offer(outcome.panel, chosen)
            if (chosen == null)
                results.show(outcome)
        }
    }

    void offer(Map described, String chosen) {
        if (!described.questions)
            return
        questions = described.questions.collectEntries { [it.key, it] }
        purposes = described.purposes
        boxes = questions.findAll { key, question -> question.label && !(key in NO_OPTIONS) }
                .collectEntries { key, question -> [key, boxFor(question).tap { prefWidth = 150 }] }
        options.children.setAll(boxes.collectMany { key, box ->
            def parts = [new Label(questions[key].label), box]
            questions[key].previews ? parts + preview(questions[key], box).tap { prefRowCount = 3; prefWidth = 150 } : parts
        })
        model.items.setAll(purposes.keySet())
        model.value = [chosen, questions.model.value].find { it in purposes.keySet() }
        chose(model.value)
    }

    void chose(String name) {
        purpose.text = purposes[name] ?: purposes.collect { key, text -> "${key}: ${text}" }.join('\n\n')
        def session = new Session(python: python, project: gui.getProject(), current: gui.getImageData(), args: [name])
        if (name != null)
            worker.execute { session.carryOut('warm up') }
    }

    List modelArguments() {
        ["model=${model.value}", "case-key=${valueOf(questions['case-key'], boxes['case-key'])}"]
    }

    List runArguments() {
        ["model=${model.value}", "scope=${scope()}"] + boxes.collect { key, box -> "${key}=${valueOf(questions[key], box)}" }
    }

    /** With no arguments, the action asks in a dialog. What comes of it is shown only if its image still is. */
    void order(String action, List args, Closure then = this.&tell) {
        def image = gui.getImageData()
        def session = new Session(python: python, window: this, project: gui.getProject(), current: image, args: args)
        session.say = { String line -> LoggerFactory.getLogger('qpmihc').info(line) }
        gui.getViewer()?.getView()?.requestFocus()  // or else the space bar, with which one pans, would press a button
        busy.set(true)
        worker.execute {
            cancelled = false
            Platform.runLater { busy.set(true) }
            show(action == 'describe' ? 'Starting...' : 'Working...')
            Map outcome = session.carryOut(action).outcome ?: [lines: ['Cancelled.'], panel: [:]]
            Platform.runLater {
                busy.set(false)
                if (gui.getImageData() == image)
                    then(outcome)
                else if (action != 'describe')
                    showInBox(outcome.text ?: 'Cancelled.', outcome.failures as boolean, outcome.panel.isTable as boolean)
            }
        }
    }

    void tell(Map outcome) {
        if (outcome.panel.isTable)
            showInBox(outcome.text, false, true)
        else
            results.show(outcome)
        if (outcome.panel.model && outcome.panel.model != model.value) {
            isDescribed = false
            describeIfShown(outcome.panel.model)
        }
    }

    void openApp() {
        if (appAddress != null) {
            gui.openInBrowser(appAddress)
            return
        }
        if (app.turn.isLocked())
            return
        def session = new Session(python: app, project: gui.getProject(), current: gui.getImageData(), say: { String line ->
            if (line.startsWith('Open http'))
                Platform.runLater { gui.openInBrowser(appAddress = line - 'Open ') }
        })
        Thread.startDaemon {
            Map outcome = session.carryOut('app').outcome
            appAddress = null
            if (outcome?.failures)
                showInBox(outcome.text, true, false)
        }
    }
}
