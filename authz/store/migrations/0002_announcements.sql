-- When a request was approved, rejected or made void. It is null until then, and for what an earlier release decided.
ALTER TABLE approvals ADD COLUMN decided DOUBLE PRECISION;

-- The events that the webhook has yet to take. `due` is when to send one, or to send it again.
CREATE TABLE announcements (
    approval TEXT NOT NULL,
    event TEXT NOT NULL,
    due DOUBLE PRECISION NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (approval, event)
) WITHOUT ROWID;
CREATE INDEX announcements_by_time ON announcements (due);
