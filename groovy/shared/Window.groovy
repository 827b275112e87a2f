import javafx.application.Platform
import javafx.scene.control.*
import javafx.scene.layout.GridPane
import javafx.scene.layout.HBox
import javafx.scene.layout.Priority
import javafx.scene.layout.Region
import javafx.stage.DirectoryChooser
import qupath.lib.objects.classes.PathClass

import java.util.concurrent.Callable
import java.util.concurrent.FutureTask

/** What an action needs of QuPath's window, whether a script or the panel started it. */
class Window {
    final gui
    volatile boolean cancelled
    final Label status = new Label(wrapText: true)
    final ProgressBar bar = new ProgressBar(maxWidth: Double.MAX_VALUE)

    Window(gui) {
        this.gui = gui
    }

    static def onScreen(Closure action) {
        def task = new FutureTask({ action() } as Callable)
        Platform.isFxApplicationThread() ? task.run() : Platform.runLater(task)
        return task.get()
    }

    void show(String line) {
        def percent = line =~ /: (\d+)%, /
        double done = percent.find() ? percent.group(1).toInteger() / 100d : -1d
        Platform.runLater {
            status.text = line
            bar.progress = done
        }
    }

    List viewedImages() {
        onScreen { gui.getAllViewers()*.getImageData().findAll() }
    }

    /** Left, top, right, bottom, z and t. */
    List view() {
        onScreen {
            def viewer = gui.getViewer(), box = viewer?.hasServer() ? viewer.getDisplayedRegionShape().getBounds2D() : null
            box == null ? null : [box.minX, box.minY, box.maxX, box.maxY, viewer.getZPosition(), viewer.getTPosition()]
        }
    }

    void addClasses(importer) {
        onScreen {
            def listed = gui.getAvailablePathClasses()
            listed.addAll(importer.missingClasses(listed) + [PathClass.fromString('Reviewed*')] - listed)
        }
    }

    void showInBox(String text, boolean isError, boolean isTable) {
        Platform.runLater {
            def alert = new Alert(isError ? Alert.AlertType.ERROR : Alert.AlertType.INFORMATION)
            def area = new TextArea(text: text, editable: false, wrapText: !isTable, prefRowCount: 20,
                    prefColumnCount: isTable ? 100 : 56)
            if (isTable)
                area.style = '-fx-font-family: monospace'
            alert.title = 'qpmihc'
            alert.headerText = null
            alert.resizable = true
            alert.dialogPane.content = area
            alert.initOwner(gui.getStage())
            alert.show()
        }
    }

    /** The values by key, or null if the user cancels. qpmihc/qupath_link/questions.py describes them. */
    Map ask(String title, List<Map> questions) {
        onScreen {
            def grid = new GridPane(hgap: 10, vgap: 8), boxes = [:]
            questions.each { question ->
                def box = boxes[question.key] = boxFor(question)
                box.prefWidth = 380
                grid.addRow(grid.rowCount, new Label(question.label), question.isFolder ? withBrowseButton(box) : box)
                if (question.previews)
                    grid.add(preview(question, box), 1, grid.rowCount)
            }
            def dialog = new Dialog(title: "qpmihc: ${title}")
            dialog.dialogPane.content = grid
            dialog.dialogPane.buttonTypes.addAll(ButtonType.OK, ButtonType.CANCEL)
            dialog.initOwner(gui.getStage())
            if (dialog.showAndWait().orElse(null) != ButtonType.OK)
                return null
            questions.collectEntries { [it.key, valueOf(it, boxes[it.key])] }
        }
    }

    static ComboBox boxFor(Map question) {
        def box = new ComboBox(editable: question.editable, maxWidth: Double.MAX_VALUE)
        box.items.addAll(question.choices.values())
        box.value = question.choices[question.value] ?: question.value
        return box
    }

    static String valueOf(Map question, ComboBox box) {
        String shown = box.editable ? box.editor.text : box.value
        def chosen = question.choices.find { it.value == shown }
        chosen != null ? chosen.key : shown
    }

    static TextArea preview(Map question, ComboBox box) {
        def area = new TextArea(text: question.previews[question.value], editable: false, prefRowCount: 6, prefWidth: 380)
        box.editor.textProperty().addListener({ property, before, now ->
            area.text = question.previews[valueOf(question, box)] ?: 'Press OK to see how this groups the images.'
        } as javafx.beans.value.ChangeListener)
        return area
    }

    static Region withBrowseButton(ComboBox box) {
        def browse = new Button(text: 'Folder...', onAction: {
            def folder = new DirectoryChooser().showDialog(box.scene.window)
            if (folder != null)
                box.value = folder.path
        })
        box.prefWidth = 200
        HBox.setHgrow(box, Priority.ALWAYS)
        return new HBox(6, box, browse)
    }
}
