"""Django migrates only an application that has this file."""
