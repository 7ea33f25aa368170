-- Facts: what was reported or decided. Everything in 0002 can be rebuilt from these tables.
-- Amounts are whole picodollars (10^-12 USD) and times are microseconds since 1970, UTC.
-- An empty string and NULL both mean "unknown".

-- No LowCardinality here: filling its dictionaries row by row took 40% of an insert.
CREATE TABLE IF NOT EXISTS spans
(
    -- The insert that brought the row, by the database's clock.
    batch UInt64 DEFAULT toUnixTimestamp64Milli(now64(3)) CODEC(Delta, ZSTD(1)),
    trace_id UUID CODEC(LZ4),
    span_id UInt64 CODEC(NONE),
    parent_id UInt64 CODEC(LZ4),
    role String,
    started_us Int64 CODEC(T64, LZ4),
    ended_us Int64 CODEC(T64, LZ4),
    service String,
    environment String,
    instrumentation String,
    name String,
    failed Bool,
    task_id String CODEC(ZSTD(1)),
    task_type String,
    step String,
    policy String,
    policy_version String,
    tenant String,
    team String,
    user String CODEC(ZSTD(1)),
    tags String,
    outcome String,
    outcome_note String,
    review String,
    score Nullable(Float64),
    policy_definition String,
    reliability UInt8,
    operation String,
    provider String,
    account String,
    request_model String,
    model String,
    response_id String CODEC(ZSTD(1)),
    job String CODEC(ZSTD(1)),
    unanchored Bool,
    effort String,
    thinking_level String,
    served_effort String,
    tier String,
    budget_tokens Nullable(Int32),
    max_output_tokens Nullable(UInt32),
    has_output Nullable(Bool),
    finish String,
    incomplete_reason String,
    error_type String,
    http_status Nullable(UInt16),
    first_token_us Nullable(Int64) CODEC(T64, LZ4),
    attempt UInt16,
    violation String,
    flags String,
    input_tokens Nullable(UInt32) CODEC(T64, LZ4),
    cache_read_tokens Nullable(UInt32) CODEC(T64, LZ4),
    cache_write_tokens Nullable(UInt32) CODEC(T64, LZ4),
    cache_write_1h_tokens Nullable(UInt32) CODEC(T64, LZ4),
    output_tokens Nullable(UInt32) CODEC(T64, LZ4),
    reasoning_tokens Nullable(UInt32) CODEC(T64, LZ4),
    web_searches Nullable(UInt32) CODEC(T64, LZ4),
    cost_pico Nullable(Int64) CODEC(T64, LZ4),
    input_cost_pico Int64 CODEC(T64, LZ4),
    cache_cost_pico Int64 CODEC(T64, LZ4),
    reasoning_cost_pico Int64 CODEC(T64, LZ4),
    visible_cost_pico Int64 CODEC(T64, LZ4),
    fee_cost_pico Int64 CODEC(T64, LZ4),
    cache_savings_pico Int64 CODEC(T64, LZ4),
    list_cost_pico Int64 CODEC(T64, LZ4),
    cost_source String,
    rates String
)
ENGINE = MergeTree
PARTITION BY toYYYYMM(fromUnixTimestamp64Micro(started_us, 'UTC'))
ORDER BY batch
-- Batches do not overlap, so merging early would only copy the same rows more often.
SETTINGS min_parts_to_merge_at_once = 24;

-- Small documents: alert states, silences, closed months, the audit trail. The latest version of a key stands.
CREATE TABLE IF NOT EXISTS records
(
    kind LowCardinality(String),
    key String,
    version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)),
    body String CODEC(ZSTD(1))
)
ENGINE = ReplacingMergeTree(version)
ORDER BY (kind, key);

-- Spans that the service rejected or that a library reported dropping. A repeat of a report has the same id.
CREATE TABLE IF NOT EXISTS losses
(
    id UInt64,
    at_us Int64,
    service LowCardinality(String),
    reason LowCardinality(String),
    spans UInt64
)
ENGINE = ReplacingMergeTree
ORDER BY (service, reason, id);

-- Lines of providers' bills. An import counts once `records` holds its id, so a file is never half imported.
CREATE TABLE IF NOT EXISTS bill_lines
(
    import_id String,
    provider LowCardinality(String),
    account LowCardinality(String),
    day Date,
    kind LowCardinality(String),
    model LowCardinality(String),
    call_id String,
    amount_pico Int128
)
ENGINE = ReplacingMergeTree
ORDER BY (import_id, provider, account, day, kind, model, call_id);
