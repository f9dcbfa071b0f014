-- What the jar sends to SQL Server. See README.md in this folder.

SELECT CAST(SERVERPROPERTY('BabelfishVersion') AS nvarchar(128)), CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128)), CASE WHEN COALESCE(?, DB_NAME()) = DB_NAME() THEN 1 ELSE 0 END, @@OPTIONS & 16384
GO

SET XACT_ABORT ON
GO

SET XACT_ABORT OFF
GO

SELECT CAST(@@SPID AS int)
GO

SELECT DATEDIFF_BIG(millisecond, '20000101', s.login_time) FROM sys.dm_exec_sessions s WHERE s.session_id = @@SPID
GO

DECLARE @code int; EXEC @code = sp_getapplock @Resource = ?, @LockMode = 'Exclusive', @LockOwner = 'Session', @LockTimeout = 0; SELECT @code
GO

DECLARE @code int; EXEC @code = sp_getapplock @Resource = ?, @LockMode = 'Exclusive', @LockOwner = 'Session', @LockTimeout = 1000; SELECT @code
GO

SELECT APPLOCK_MODE('public', ?, 'Session'), CAST(APPLOCK_TEST('public', ?, 'Exclusive', 'Session') AS int)
GO

DECLARE @code int; EXEC @code = sp_releaseapplock @Resource = ?, @LockOwner = 'Session'
GO

SELECT CASE WHEN CAST(SERVERPROPERTY('EngineEdition') AS int) IN (5, 12) THEN HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DATABASE STATE') WHEN HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW SERVER STATE') = 1 THEN 1 ELSE HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW SERVER PERFORMANCE STATE') END
GO

SELECT session_id FROM sys.dm_exec_sessions WHERE CHARINDEX(?, program_name) > 0 AND database_id = DB_ID() AND session_id <> @@SPID
GO

IF EXISTS (SELECT 1 FROM sys.dm_exec_sessions WHERE CHARINDEX(?, program_name) > 0 AND database_id = DB_ID() AND session_id <> @@SPID AND session_id = 61) KILL 61
GO

SELECT DB_NAME()
GO

SELECT ID FROM shop.locks.DATABASECHANGELOGLOCK WHERE ID = 1
GO

INSERT INTO shop.locks.DATABASECHANGELOGLOCK (ID, LOCKED) VALUES (1, 0)
GO

UPDATE shop.locks.DATABASECHANGELOGLOCK SET LOCKED = 1, LOCKGRANTED = GETDATE(), LOCKEDBY = ? WHERE ID = 1 AND LOCKED = 0
GO

SELECT CASE WHEN LOCKED = 0 THEN 0 ELSE 1 END, LOCKEDBY FROM shop.locks.DATABASECHANGELOGLOCK WHERE ID = 1
GO

UPDATE shop.locks.DATABASECHANGELOGLOCK SET LOCKED = 0, LOCKGRANTED = NULL, LOCKEDBY = NULL WHERE ID = 1 AND LOCKEDBY LIKE ?
GO
