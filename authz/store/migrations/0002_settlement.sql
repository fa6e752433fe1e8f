-- When a request was approved, rejected or made void. It is null until then, and for what an earlier release decided.
ALTER TABLE approvals ADD COLUMN decided DOUBLE PRECISION;

-- When the webhook is next due to hear how the request ended. It is null once the webhook has heard.
ALTER TABLE approvals ADD COLUMN announce_at DOUBLE PRECISION;
UPDATE approvals SET announce_at = expires WHERE state IN ('pending', 'approved');
CREATE INDEX approvals_to_announce ON approvals (announce_at) WHERE announce_at IS NOT NULL;
