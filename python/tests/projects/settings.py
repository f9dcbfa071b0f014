import json
import os

import pymysql
import steps  # noqa: F401

pymysql.install_as_MySQLdb()

SECRET_KEY = "for tests"
INSTALLED_APPS = ["shop", "dblock.django"]
DATABASES = {"default": json.loads(os.environ["DATABASE"])}
DATABASES["default"]["DBLOCK"] = json.loads(os.environ.get("SETTINGS", "{}"))
