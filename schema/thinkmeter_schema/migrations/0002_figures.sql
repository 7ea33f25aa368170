-- Derived tables, kept by the settler. A row is taken back by writing it again with sign -1, so sum(sign * x) is
-- right at any moment, merged or not.

CREATE TABLE IF NOT EXISTS calls
(
    sign Int8,
    round UInt64 CODEC(ZSTD(1)),
    hour UInt32 MATERIALIZED intDiv(started_us, 3600000000),
    minute UInt32 MATERIALIZED intDiv(started_us, 60000000) CODEC(T64, LZ4),
    trace_id UUID CODEC(LZ4),
    span_id UInt64 CODEC(NONE),
    started_us Int64 CODEC(T64, LZ4),
    ended_us Int64 CODEC(T64, LZ4),
    service LowCardinality(String),
    environment LowCardinality(String),
    instrumentation LowCardinality(String),
    task_id String CODEC(ZSTD(1)),
    task_type LowCardinality(String),
    step LowCardinality(String),
    policy LowCardinality(String),
    policy_version LowCardinality(String),
    tenant LowCardinality(String),
    team LowCardinality(String),
    user String CODEC(ZSTD(1)),
    tags LowCardinality(String),
    operation LowCardinality(String),
    provider LowCardinality(String),
    account LowCardinality(String),
    request_model LowCardinality(String),
    model LowCardinality(String),
    response_id String CODEC(ZSTD(1)),
    effort LowCardinality(String),
    thinking_level LowCardinality(String),
    served_effort LowCardinality(String),
    tier LowCardinality(String),
    budget_tokens Nullable(Int32),
    max_output_tokens Nullable(UInt32),
    has_output Nullable(Bool),
    finish LowCardinality(String),
    incomplete_reason LowCardinality(String),
    error_type LowCardinality(String),
    http_status Nullable(UInt16),
    first_token_us Nullable(Int64) CODEC(T64, LZ4),
    attempt UInt16,
    violation LowCardinality(String),
    flags LowCardinality(String),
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
    cost_source LowCardinality(String),
    rates LowCardinality(String),
    reports UInt16,
    level LowCardinality(String),
    waste LowCardinality(String),
    latency_us Nullable(Int64) CODEC(T64, LZ4),
    latency_bin UInt16,
    INDEX by_minute minute TYPE minmax GRANULARITY 1,
    INDEX by_end ended_us TYPE minmax GRANULARITY 16,
    INDEX by_user user TYPE bloom_filter(0.01) GRANULARITY 1
)
ENGINE = VersionedCollapsingMergeTree(sign, round)
PARTITION BY toYYYYMM(fromUnixTimestamp64Micro(started_us, 'UTC'))
ORDER BY (hour, tenant, minute, trace_id, span_id)
SETTINGS index_granularity = 2048, min_compress_block_size = 8192;

-- trace_id and span_id are those of the task's first span; the call dimensions are those of its first call.
CREATE TABLE IF NOT EXISTS tasks
(
    sign Int8,
    round UInt64 CODEC(ZSTD(1)),
    hour UInt32 MATERIALIZED intDiv(started_us, 3600000000),
    minute UInt32 MATERIALIZED intDiv(started_us, 60000000) CODEC(T64, LZ4),
    trace_id UUID CODEC(NONE),
    span_id UInt64 CODEC(NONE),
    started_us Int64 CODEC(T64, LZ4),
    ended_us Int64 CODEC(T64, LZ4),
    environment LowCardinality(String),
    tenant LowCardinality(String),
    task_type LowCardinality(String),
    task_id String CODEC(ZSTD(1)),
    service LowCardinality(String),
    policy LowCardinality(String),
    policy_version LowCardinality(String),
    team LowCardinality(String),
    user String CODEC(ZSTD(1)),
    tags LowCardinality(String),
    instrumentation LowCardinality(String),
    step LowCardinality(String),
    provider LowCardinality(String),
    account LowCardinality(String),
    model LowCardinality(String),
    effort LowCardinality(String),
    thinking_level LowCardinality(String),
    level LowCardinality(String),
    tier LowCardinality(String),
    finish LowCardinality(String),
    incomplete_reason LowCardinality(String),
    waste LowCardinality(String),
    cost_source LowCardinality(String),
    outcome LowCardinality(String),
    review LowCardinality(String),
    score Nullable(Float64),
    calls UInt32,
    unpriced_calls UInt32,
    unknown_usage_calls UInt32,
    timed_out_calls UInt32,
    cost_pico Nullable(Int64) CODEC(T64, LZ4),
    retry_cost_pico Int64 CODEC(T64, LZ4),
    wasted_cost_pico Int64 CODEC(T64, LZ4),
    INDEX by_minute minute TYPE minmax GRANULARITY 1,
    INDEX by_end ended_us TYPE minmax GRANULARITY 16,
    INDEX by_user user TYPE bloom_filter(0.01) GRANULARITY 1
)
ENGINE = VersionedCollapsingMergeTree(sign, round)
PARTITION BY toYYYYMM(fromUnixTimestamp64Micro(started_us, 'UTC'))
ORDER BY (hour, tenant, minute, trace_id, span_id)
SETTINGS index_granularity = 2048, min_compress_block_size = 8192;

-- Where to find the spans of a trace, a task or a job, by the hash of its id.
CREATE TABLE IF NOT EXISTS span_keys
(
    key UInt64 CODEC(NONE),
    batch UInt64 CODEC(T64, LZ4),
    hour UInt32 CODEC(T64, LZ4),
    spans UInt32 CODEC(T64, LZ4)
)
ENGINE = MergeTree
PARTITION BY toYYYYMM(toDateTime(hour * 3600, 'UTC'))
ORDER BY key
SETTINGS index_granularity = 4096, min_compress_block_size = 8192;

-- How many spans of each batch are settled. Batch 0 holds the total.
CREATE TABLE IF NOT EXISTS settled
(
    batch UInt64 CODEC(Delta, ZSTD(1)),
    spans Int64 CODEC(ZSTD(1))
)
ENGINE = SummingMergeTree
ORDER BY batch;

-- Sums by local day. Each table holds several rollups; a dimension that a rollup leaves out is empty in its rows.
CREATE TABLE IF NOT EXISTS call_totals
(
    rollup LowCardinality(String),
    day Date,
    environment LowCardinality(String),
    service LowCardinality(String),
    instrumentation LowCardinality(String),
    tenant LowCardinality(String),
    team LowCardinality(String),
    task_type LowCardinality(String),
    policy LowCardinality(String),
    policy_version LowCardinality(String),
    step LowCardinality(String),
    provider LowCardinality(String),
    account LowCardinality(String),
    model LowCardinality(String),
    tier LowCardinality(String),
    effort LowCardinality(String),
    thinking_level LowCardinality(String),
    level LowCardinality(String),
    finish LowCardinality(String),
    incomplete_reason LowCardinality(String),
    waste LowCardinality(String),
    cost_source LowCardinality(String),
    calls Int64,
    answered Int64,
    incomplete Int64,
    timeouts Int64,
    errors Int64,
    output_judged Int64,
    empty Int64,
    priced Int64,
    unpriced Int64,
    unknown_usage Int64,
    with_input Int64,
    with_cache_read Int64,
    with_cache_write Int64,
    with_output Int64,
    with_reasoning Int64,
    with_level Int64,
    with_task Int64,
    merged Int64,
    violations Int64,
    input Int64,
    cache_read Int64,
    cache_write Int64,
    output Int64,
    reasoning Int64,
    paired_reasoning Int64,
    paired_output Int64,
    cost Int128,
    input_cost Int128,
    cache_cost Int128,
    reasoning_cost Int128,
    visible_cost Int128,
    fee_cost Int128,
    cache_savings Int128,
    list_cost Int128,
    wasted_cost Int128
)
ENGINE = SummingMergeTree
PARTITION BY toYYYYMM(day)
PRIMARY KEY (rollup, day, tenant)
ORDER BY (
    rollup, day, tenant, environment, task_type, model, level, team, policy, policy_version, service, instrumentation,
    step, provider, account, tier, effort, thinking_level, finish, incomplete_reason, waste, cost_source
)
SETTINGS index_granularity = 2048, min_compress_block_size = 8192;

CREATE TABLE IF NOT EXISTS task_totals
(
    rollup LowCardinality(String),
    day Date,
    environment LowCardinality(String),
    service LowCardinality(String),
    tenant LowCardinality(String),
    team LowCardinality(String),
    task_type LowCardinality(String),
    policy LowCardinality(String),
    policy_version LowCardinality(String),
    provider LowCardinality(String),
    model LowCardinality(String),
    level LowCardinality(String),
    tasks Int64,
    finished Int64,
    successes Int64,
    reviewed Int64,
    timed_out Int64,
    finished_priced Int64,
    task_calls Int64,
    scored Int64,
    score_sum Int128,
    score_squares Int128,
    finished_cost Int128,
    retry_cost Int128,
    success_cost Int128,
    cost_squares Int128
)
ENGINE = SummingMergeTree
PARTITION BY toYYYYMM(day)
PRIMARY KEY (rollup, day, tenant)
ORDER BY (rollup, day, tenant, environment, task_type, model, level, team, policy, policy_version, service, provider)
SETTINGS index_granularity = 2048, min_compress_block_size = 8192;

-- Histograms with bins 1.5% wide. Unlike a sketch, a count can be taken back.
CREATE TABLE IF NOT EXISTS distributions
(
    rollup LowCardinality(String),
    day Date,
    environment LowCardinality(String),
    service LowCardinality(String),
    task_type LowCardinality(String),
    policy LowCardinality(String),
    policy_version LowCardinality(String),
    provider LowCardinality(String),
    model LowCardinality(String),
    level LowCardinality(String),
    bin UInt16,
    count Int64 CODEC(T64, LZ4)
)
ENGINE = SummingMergeTree
PARTITION BY toYYYYMM(day)
PRIMARY KEY (rollup, day)
ORDER BY (rollup, day, environment, task_type, model, level, policy, policy_version, service, provider, bin);

-- Each content that a policy version has been used with. More than one for a version is a fault of the policy file.
CREATE TABLE IF NOT EXISTS llm_reasoning_policy
(
    id String,
    version String,
    definition String,
    first_used_us SimpleAggregateFunction(min, Int64),
    last_used_us SimpleAggregateFunction(max, Int64)
)
ENGINE = AggregatingMergeTree
ORDER BY (id, version, definition);
