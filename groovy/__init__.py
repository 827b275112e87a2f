"""The QuPath scripts, installed as qpmihc.groovy."""
