--liquibase formatted sql
--changeset test:0 runInTransaction:false
CALL slow_change();
