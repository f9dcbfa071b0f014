"""`STYLE` picks one of the usual ways to write this file."""

import asyncio
import json
import os

import sqlalchemy as sa
import steps
from alembic import context

import dblock.alembic

url, style = sa.make_url(os.environ["DATABASE_URL"]), os.environ["STYLE"]
settings = json.loads(os.environ.get("SETTINGS", "{}"))
models = sa.MetaData()
sa.Table("ledger", models, sa.Column("n", sa.Integer))


def migrate(connection):
    with dblock.alembic.lock(connection, **settings):
        is_postgres = url.get_backend_name() == "postgresql"
        context.configure(connection, url, target_metadata=models, include_schemas=is_postgres)
        with context.begin_transaction():
            context.run_migrations()


async def migrate_in_task():
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(url.set("postgresql+asyncpg"), poolclass=sa.NullPool)
    async with engine.connect() as connection:
        await connection.run_sync(migrate)


if context.is_offline_mode():
    migrate(None)
elif style == "asyncio":
    asyncio.run(migrate_in_task())
elif style == "connect":
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        migrate(connection)
else:
    with sa.create_engine(url).begin() as connection:
        exec(os.environ.get("BEFORE", ""), {"connection": connection})  # noqa: S102
        migrate(connection)
        exec(os.environ.get("AFTER", ""), {**globals(), "pause": steps.pause})  # noqa: S102
