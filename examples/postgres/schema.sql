-- A deleted note stays as a row with no body, so that a delete reaches a copy like any change.
CREATE TABLE IF NOT EXISTS notes (
    tenant bigint,
    id text,
    body text,
    changed xid8 NOT NULL DEFAULT pg_current_xact_id(),
    PRIMARY KEY (tenant, id)
);
CREATE INDEX IF NOT EXISTS notes_changed ON notes (changed);

-- One row: the tenants that this server serves, and those that it has every write of.
CREATE TABLE IF NOT EXISTS gate (serving nummultirange NOT NULL, whole nummultirange NOT NULL);
INSERT INTO gate SELECT '{}', '{}' WHERE NOT EXISTS (SELECT FROM gate);

-- The copies that are not activated yet. Each may lack the source's transactions from `since` on.
CREATE TABLE IF NOT EXISTS copies (tenants nummultirange NOT NULL, since xid8 NOT NULL);
