-- A second hash chain, which still holds once a record's contents are erased. An earlier release's records have no seal.
ALTER TABLE audit ADD COLUMN seal TEXT;
ALTER TABLE audit_chains ADD COLUMN seal TEXT NOT NULL DEFAULT '';
ALTER TABLE audit_chains ADD COLUMN pruned_seal TEXT NOT NULL DEFAULT '';

-- Always empty. A replica adds a row and removes it, to learn whether it can write.
CREATE TABLE write_trials (padding TEXT NOT NULL);
