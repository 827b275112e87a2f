import javafx.application.Platform
import javafx.geometry.Insets
import javafx.scene.Scene
import javafx.scene.control.Button
import javafx.scene.layout.VBox
import javafx.stage.Stage

/** A script's progress window and closing box. */
class Dialogs extends Window {
    final Stage stage

    Dialogs(gui) {
        super(gui)
        stage = onScreen {
            status.text = 'Starting...'
            status.setPrefSize(460, 56)
            def box = new VBox(10, bar, status, new Button(text: 'Cancel', onAction: { cancelled = true }))
            box.padding = new Insets(14)
            def made = new Stage(title: 'qpmihc', scene: new Scene(box), onCloseRequest: { cancelled = true })
            made.initOwner(gui.getStage())
            made.show()
            return made
        }
    }

    Map ask(String title, List<Map> questions) {
        onScreen { stage.hide() }
        Map answers = super.ask(title, questions)
        if (answers != null)
            onScreen { stage.show() }
        return answers
    }

    void tell(Map outcome) {
        close()
        showInBox(outcome.text, outcome.failures as boolean, outcome.panel.isTable as boolean)
    }

    void close() {
        Platform.runLater { stage.close() }
    }
}
