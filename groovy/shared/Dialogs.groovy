import javafx.application.Platform
import javafx.geometry.Insets
import javafx.scene.Scene
import javafx.scene.control.*
import javafx.scene.layout.GridPane
import javafx.scene.layout.HBox
import javafx.scene.layout.Priority
import javafx.scene.layout.Region
import javafx.scene.layout.VBox
import javafx.stage.DirectoryChooser
import javafx.stage.Stage

import java.util.concurrent.Callable
import java.util.concurrent.FutureTask

/** All that needs QuPath's window. It is loaded only if there is one. */
class Dialogs {
    final gui
    volatile boolean cancelled
    private Stage stage
    private Label status
    private ProgressBar bar

    Dialogs(gui) {
        this.gui = gui
        onScreen {
            status = new Label('Starting...')
            status.wrapText = true
            bar = new ProgressBar(maxWidth: Double.MAX_VALUE)
            def cancel = new Button(text: 'Cancel', onAction: { cancelled = true })
            def box = new VBox(10, bar, status, cancel)
            box.padding = new Insets(14)
            status.setPrefSize(460, 56)
            stage = new Stage(title: 'qpmihc', scene: new Scene(box), onCloseRequest: { cancelled = true })
            stage.initOwner(gui.getStage())
            stage.show()
        }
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

    void close() {
        Platform.runLater { stage.close() }
    }

    List viewedImages() {
        onScreen { gui.getAllViewers()*.getImageData().findAll() }
    }

    void addClasses(importer) {
        onScreen { gui.getAvailablePathClasses().addAll(importer.missingClasses(gui.getAvailablePathClasses())) }
    }

    void tell(String text, boolean isError) {
        Platform.runLater {
            stage.close()
            def alert = new Alert(isError ? Alert.AlertType.ERROR : Alert.AlertType.INFORMATION)
            alert.title = 'qpmihc'
            alert.headerText = null
            alert.dialogPane.content = new TextArea(text: text, editable: false, wrapText: true, prefRowCount: 9)
            alert.initOwner(gui.getStage())
            alert.show()
        }
    }

    /** The values by key, or null if the user cancels. qpmihc/qupath_link/forms.py describes the fields. */
    Map ask(String title, List<Map> fields) {
        onScreen {
            def grid = new GridPane(hgap: 10, vgap: 8), boxes = [:]
            fields.each { field ->
                def box = boxes[field.key] = new ComboBox(editable: field.editable, prefWidth: 380)
                box.items.addAll(field.choices.values())
                box.value = field.choices[field.value] ?: field.value
                grid.addRow(grid.rowCount, new Label(field.label), field.isFolder ? withBrowseButton(box) : box)
                if (field.previews)
                    grid.add(preview(field, box), 1, grid.rowCount)
            }
            def dialog = new Dialog(title: "qpmihc: ${title}")
            dialog.dialogPane.content = grid
            dialog.dialogPane.buttonTypes.addAll(ButtonType.OK, ButtonType.CANCEL)
            dialog.initOwner(gui.getStage())
            stage.hide()
            if (dialog.showAndWait().orElse(null) != ButtonType.OK)
                return null
            stage.show()
            fields.collectEntries { [it.key, valueOf(it, boxes[it.key])] }
        }
    }

    static String valueOf(Map field, ComboBox box) {
        String shown = box.editable ? box.editor.text : box.value
        def chosen = field.choices.find { it.value == shown }
        chosen != null ? chosen.key : shown
    }

    static TextArea preview(Map field, ComboBox box) {
        def area = new TextArea(text: field.previews[field.value], editable: false, prefRowCount: 6, prefWidth: 380)
        box.editor.textProperty().addListener({ property, before, now ->
            area.text = field.previews[valueOf(field, box)] ?: 'Press OK to see how this groups the images.'
        } as javafx.beans.value.ChangeListener)
        return area
    }

    Region withBrowseButton(ComboBox box) {
        def browse = new Button(text: 'Folder...', onAction: {
            def folder = new DirectoryChooser().showDialog(box.scene.window)
            if (folder != null)
                box.value = folder.path
        })
        box.prefWidth = 200
        box.maxWidth = Double.MAX_VALUE
        HBox.setHgrow(box, Priority.ALWAYS)
        return new HBox(6, box, browse)
    }
}
