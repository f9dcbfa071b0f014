import steps
from django.db import migrations, transaction


def forwards(apps, editor):
    steps.run(editor.connection.cursor().execute, atomic=transaction.atomic)


class Migration(migrations.Migration):
    atomic = False
    operations = (migrations.RunPython(forwards),)
