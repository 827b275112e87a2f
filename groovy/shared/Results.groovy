import javafx.beans.value.ChangeListener
import javafx.geometry.HPos
import javafx.scene.Node
import javafx.scene.control.*
import javafx.scene.input.KeyCombination
import javafx.scene.layout.*
import javafx.scene.paint.Color
import javafx.scene.shape.Rectangle
import qupath.lib.color.ColorMaps
import qupath.lib.common.ColorTools
import qupath.lib.gui.tools.GuiTools
import qupath.lib.gui.tools.MeasurementMapper
import qupath.lib.objects.classes.PathClass

/** The lower part of the panel: an outcome (see qpmihc/qupath_link/outcome.py), and what can be done next. */
class Results {
    static final int MOST_NOTICES = 12, MOST_LINES = 6

    final panel
    final VBox box = new VBox(8)
    final List<KeyCombination> keys = []
    final Label stale = text('The objects have changed since these were counted.', '-fx-font-style: italic')
    Map about = [:]
    def preview

    Results(panel) {
        this.panel = panel
        stale.managedProperty().bind(stale.visibleProperty())
    }

    void show(Map outcome) {
        // After a failure, what could be done before still can.
        about = outcome.panel ?: outcome ? about.subMap(['results', 'classes', 'scoring', 'again', 'accepted']) : [:]
        stale.visible = false
        endPreview()
        keys.each { panel.gui.getStage().scene.accelerators.remove(it) }
        keys.clear()
        List<Node> parts = (outcome.failures ?: []).collect { text(it, '-fx-text-fill: -qp-script-error-color') }
        parts += (about.counts ?: []).collect { table(it) }
        if (about.counts)
            parts << stale
        if (about.scoring && about.again)
            parts << slider(about)
        List notices = (outcome.notices ?: []).sort(false) { !it.withholds }, lines = outcome.lines ?: []
        parts += notices.take(MOST_NOTICES).collect { notice(it, about.results) }
        parts += (lines.take(MOST_LINES) + (about.held ?: [])).collect { text(it) }
        if (notices.size() > MOST_NOTICES || lines.size() > MOST_LINES)
            parts << new Hyperlink(text: 'Show all', onAction: { panel.showInBox(outcome.text, false, false) })
        if (about.results)
            parts << files(about.results)
        if (about.classes)
            parts.addAll(new Separator(), text('Make the selected cells:'), classButtons(about.classes), learnButton())
        box.children.setAll(parts)
    }

    static Label text(String words, String style = '') {
        new Label(text: words, wrapText: true, style: style, minHeight: Region.USE_PREF_SIZE)
    }

    static GridPane table(Map counts) {
        def grid = new GridPane(hgap: 12, vgap: 2)
        grid.add(text(counts.region, '-fx-font-weight: bold'), 0, 0, 3, 1)
        counts.rows.each { List cells -> grid.addRow(grid.rowCount, cells.collect { new Label(it) } as Node[]) }
        grid.columnConstraints.addAll([HPos.LEFT, HPos.RIGHT, HPos.RIGHT].collect { new ColumnConstraints(halignment: it) })
        return grid
    }

    Node notice(Map notice, String folder) {
        def part = new VBox(3, text(notice.text, notice.withholds ? '-fx-font-weight: bold' : ''))
        if (notice.accept && folder)
            part.children << new Button(text: 'Accept: the numbers are right', onAction: {
                panel.order('export', ["results=${folder}", "accept=${notice.accept}"])
            })
        return part
    }

    Node files(String folder) {
        new FlowPane(6, 6,
                new Button(text: 'Report', onAction: { GuiTools.browseURI(new File(folder, 'report.html').toURI()) }),
                new Button(text: 'Tables', onAction: { GuiTools.browseDirectory(new File(folder)) }),
                new Button(text: 'Count my corrections', onAction: { panel.order('export', ["results=${folder}"]) }))
    }

    /** While it moves, the viewer only paints the cells otherwise. When it is let go, the run is made again with it. */
    Node slider(Map about) {
        double first = about.scoring.cutoffs[0]
        def slider = new Slider(0.01, Math.max(1d, first), first), caption = text('')
        def cutoff = { (slider.value as BigDecimal).setScale(2, java.math.RoundingMode.HALF_UP) }
        caption.text = "Positive from a ${about.scoring.measurement} of ${first}"
        slider.blockIncrement = 0.01
        slider.valueProperty().addListener({ _, was, now ->
            caption.text = "Positive from a ${about.scoring.measurement} of ${cutoff()}"
            paint(about.scoring, cutoff() as double)
        } as ChangeListener)
        def letGo = {
            if (preview != null)
                panel.order('run', about.again + ["threshold=${cutoff()}"] + about.accepted.collect { "accept=${it}" })
        }
        slider.onMouseReleased = { letGo() }
        slider.onKeyReleased = { letGo() }
        new VBox(2, caption, slider)
    }

    void paint(Map scoring, double cutoff) {
        List<Integer> colors = scoring.classes.collect { PathClass.fromString(it).getColor() }
        def map = [getName : { 'qpmihc' },
                   getColor: { double value, double least, double most -> colors[value < cutoff ? 0 : 1] }] as ColorMaps.ColorMap
        preview = new MeasurementMapper(map, scoring.measurement, panel.gui.getImageData().getHierarchy().getCellObjects())
        panel.gui.getOverlayOptions().setMeasurementMapper(preview)
    }

    void endPreview() {
        if (preview != null)
            panel.gui.getOverlayOptions().resetMeasurementMapper()
        preview = null
    }

    Node classButtons(List<String> names) {
        def pane = new FlowPane(6, 6)
        names.eachWithIndex { String name, int index ->
            int color = PathClass.fromString(name).getColor()
            def swatch = new Rectangle(10, 10, Color.rgb(ColorTools.red(color), ColorTools.green(color), ColorTools.blue(color)))
            def button = new Button(text: index < 9 ? "${name}  F${index + 1}" : name, graphic: swatch, mnemonicParsing: false, onAction: { reclassify(name) })
            if (index < 9) {
                keys << KeyCombination.valueOf("F${index + 1}")  // the digits choose QuPath's channels
                panel.gui.getStage().scene.accelerators.put(keys.last(), { button.fire() } as Runnable)
            }
            pane.children << button
        }
        return pane
    }

    void reclassify(String name) {
        def hierarchy = panel.gui.getImageData().getHierarchy()
        def cells = hierarchy.getSelectionModel().getSelectedObjects().findAll { it.isDetection() }.toList()
        cells*.setPathClass(PathClass.fromString(name))
        if (cells)
            hierarchy.fireObjectClassificationsChangedEvent(this, cells)
    }

    Node learnButton() {
        new Button(text: 'Learn from Reviewed* areas', onAction: { panel.order('learn', panel.modelArguments()) },
                tooltip: new Tooltip('Fine-tune the model on the areas in which you have checked every cell, and rerun the view'))
    }
}
