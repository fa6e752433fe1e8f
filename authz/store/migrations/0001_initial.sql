-- Written for SQLite. For PostgreSQL, INTEGER becomes BIGINT and WITHOUT ROWID is dropped.

-- One row. Each value changes, at random, with what it names, so one read tells a replica what to load again.
CREATE TABLE epochs (policy TEXT NOT NULL, keys TEXT NOT NULL, revocations TEXT NOT NULL);
INSERT INTO epochs VALUES ('', '', '');

CREATE TABLE policies (
    version INTEGER PRIMARY KEY,
    applied DOUBLE PRECISION NOT NULL,
    actor TEXT NOT NULL,
    comment TEXT NOT NULL,
    policy TEXT NOT NULL,
    pins TEXT NOT NULL
);

CREATE TABLE keys (
    kid TEXT PRIMARY KEY,
    issuer TEXT NOT NULL,
    x TEXT NOT NULL,
    state TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    activated DOUBLE PRECISION,
    retires DOUBLE PRECISION,
    last_used DOUBLE PRECISION
);
CREATE UNIQUE INDEX one_active_key ON keys (issuer) WHERE state = 'active';

CREATE TABLE revocations (
    target TEXT NOT NULL,
    value TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    block INTEGER NOT NULL,
    actor TEXT NOT NULL,
    PRIMARY KEY (target, value)
);

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    root TEXT NOT NULL,
    issuer TEXT NOT NULL,
    principal TEXT NOT NULL,
    began DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL,
    runtime TEXT
) WITHOUT ROWID;
CREATE INDEX sessions_by_root ON sessions (root);
CREATE INDEX sessions_by_principal ON sessions (principal, began);
CREATE INDEX sessions_by_time ON sessions (began);

CREATE TABLE session_tickets (ticket TEXT NOT NULL, session TEXT NOT NULL, PRIMARY KEY (ticket, session)) WITHOUT ROWID;

-- Counters and facts.
CREATE TABLE memory (scope TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (scope, name)) WITHOUT ROWID;

CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    root TEXT NOT NULL,
    session TEXT NOT NULL,
    state TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX approvals_by_root ON approvals (root, expires);
CREATE INDEX approvals_by_state ON approvals (state, expires);
CREATE INDEX approvals_by_time ON approvals (created);

-- Apart, since they may be large. `redacted` replaces the arguments once the request is settled.
CREATE TABLE approval_contents (id TEXT PRIMARY KEY, redacted TEXT, arguments TEXT NOT NULL, preview TEXT NOT NULL);
CREATE INDEX contents_to_redact ON approval_contents (id) WHERE redacted IS NOT NULL;

-- A chain's newest record, and the last one that was pruned.
CREATE TABLE audit_chains (
    chain INTEGER PRIMARY KEY,
    seq INTEGER NOT NULL DEFAULT 0,
    hash TEXT NOT NULL DEFAULT '',
    pruned_seq INTEGER NOT NULL DEFAULT 0,
    pruned_hash TEXT NOT NULL DEFAULT ''
);
WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 63)
INSERT INTO audit_chains (chain) SELECT n FROM numbers;

-- `position` is chain * 2^40 + seq. The columns up to `body` repeat parts of it, for searching.
CREATE TABLE audit (
    position INTEGER PRIMARY KEY,
    time DOUBLE PRECISION NOT NULL,
    kind TEXT NOT NULL,
    id TEXT,
    session TEXT NOT NULL,
    principal TEXT NOT NULL,
    tool TEXT NOT NULL,
    kid TEXT NOT NULL,
    result TEXT NOT NULL,
    body TEXT NOT NULL,
    hash TEXT NOT NULL
);
CREATE UNIQUE INDEX audit_by_id ON audit (id, kind);
CREATE INDEX audit_by_session ON audit (session, time);
CREATE INDEX audit_by_time ON audit (time);
