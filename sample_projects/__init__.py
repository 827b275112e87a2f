"""The synthetic demo project, installed as qpmihc.sample_projects."""
