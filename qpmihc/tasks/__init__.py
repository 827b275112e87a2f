"""The tasks, a folder each: its record, how it finds objects, and how it learns."""

from qpmihc.tasks import cells, multiplex, nuclei, regions, stain

TASKS = {
    task.name: task for task in (cells.TASK, multiplex.TASK, nuclei.TASK, regions.TASK, stain.TASK)
}
