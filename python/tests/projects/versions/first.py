import steps
from alembic import op

revision, down_revision = "1", None


def upgrade():
    steps.run(op.execute, op=op)
