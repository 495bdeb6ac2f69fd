CREATE TABLE public._landfall_appended_sales (
    _landfall_key text NOT NULL COLLATE pg_catalog."C",
    _landfall_count bigint,
    _landfall_cursor bigint
)
WITH (fillfactor='90');
CREATE TABLE public._landfall_files_orders (
    pipeline text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    path text,
    etag text,
    as_of timestamp with time zone,
    cells_digest text,
    values_digest text,
    settings text,
    load_id bigint,
    first_load_id bigint,
    columns text,
    rows_read bigint,
    rejected bigint,
    retry boolean,
    gone boolean,
    overwritten boolean
)
WITH (fillfactor='90');
CREATE TABLE public._landfall_files_sales (
    pipeline text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    path text,
    etag text,
    as_of timestamp with time zone,
    cells_digest text,
    values_digest text,
    settings text,
    load_id bigint,
    first_load_id bigint,
    columns text,
    rows_read bigint,
    rejected bigint,
    retry boolean,
    gone boolean,
    overwritten boolean
)
WITH (fillfactor='90');
CREATE TABLE public._landfall_files_stock (
    pipeline text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    path text,
    etag text,
    as_of timestamp with time zone,
    cells_digest text,
    values_digest text,
    settings text,
    load_id bigint,
    first_load_id bigint,
    columns text,
    rows_read bigint,
    rejected bigint,
    retry boolean,
    gone boolean,
    overwritten boolean
)
WITH (fillfactor='90');
CREATE TABLE public._landfall_loads_orders (
    load_id bigint NOT NULL,
    pipeline text,
    started_at timestamp with time zone,
    finished_at timestamp with time zone,
    rows_read bigint,
    inserted bigint,
    updated bigint,
    deleted bigint,
    unchanged bigint,
    stale bigint,
    duplicates bigint,
    filtered bigint,
    rejected bigint,
    ties bigint,
    removed bigint,
    files_loaded bigint,
    files_refused bigint,
    report text
)
WITH (fillfactor='90');
CREATE TABLE public._landfall_loads_sales (
    load_id bigint NOT NULL,
    pipeline text,
    started_at timestamp with time zone,
    finished_at timestamp with time zone,
    rows_read bigint,
    inserted bigint,
    updated bigint,
    deleted bigint,
    unchanged bigint,
    stale bigint,
    duplicates bigint,
    filtered bigint,
    rejected bigint,
    ties bigint,
    removed bigint,
    files_loaded bigint,
    files_refused bigint,
    report text
)
WITH (fillfactor='90');
CREATE TABLE public._landfall_loads_stock (
    load_id bigint NOT NULL,
    pipeline text,
    started_at timestamp with time zone,
    finished_at timestamp with time zone,
    rows_read bigint,
    inserted bigint,
    updated bigint,
    deleted bigint,
    unchanged bigint,
    stale bigint,
    duplicates bigint,
    filtered bigint,
    rejected bigint,
    ties bigint,
    removed bigint,
    files_loaded bigint,
    files_refused bigint,
    report text
)
WITH (fillfactor='90');
CREATE TABLE public._landfall_rejects_orders (
    source text NOT NULL COLLATE pg_catalog."C",
    place text NOT NULL COLLATE pg_catalog."C",
    pipeline text,
    file text,
    sheet text,
    line bigint,
    cell text,
    "column" text,
    value text,
    reason text,
    key text,
    "row" text,
    load_id bigint,
    resolved_by bigint
)
WITH (fillfactor='90');
CREATE TABLE public._landfall_snapshots_stock (
    as_of timestamp with time zone NOT NULL,
    file text,
    source text,
    trusted boolean,
    load_id bigint
)
WITH (fillfactor='90');
CREATE TABLE public._landfall_state_orders (
    name text NOT NULL COLLATE pg_catalog."C",
    format bigint,
    value text
)
WITH (fillfactor='90');
CREATE TABLE public._landfall_state_sales (
    name text NOT NULL COLLATE pg_catalog."C",
    format bigint,
    value text
)
WITH (fillfactor='90');
CREATE TABLE public._landfall_state_stock (
    name text NOT NULL COLLATE pg_catalog."C",
    format bigint,
    value text
)
WITH (fillfactor='90');
CREATE TABLE public._landfall_tombstones_orders (
    _landfall_key text NOT NULL COLLATE pg_catalog."C",
    _landfall_version timestamp without time zone,
    _as_of timestamp with time zone,
    _load_id bigint,
    _file text,
    _sheet text,
    _line bigint
)
WITH (fillfactor='90');
CREATE TABLE public.orders (
    id text,
    "Unit Price" numeric,
    modified timestamp without time zone,
    _as_of timestamp with time zone,
    _load_id bigint,
    _file text,
    _sheet text,
    _line bigint,
    _landfall_key text NOT NULL COLLATE pg_catalog."C"
)
WITH (fillfactor='90');
CREATE TABLE public.sales (
    item text,
    price numeric,
    _row_no bigint NOT NULL,
    _loaded_at timestamp with time zone,
    _as_of timestamp with time zone,
    _load_id bigint NOT NULL,
    _file text,
    _sheet text,
    _line bigint
)
WITH (fillfactor='90');
CREATE TABLE public.stock (
    item text NOT NULL COLLATE pg_catalog."C",
    bin text NOT NULL COLLATE pg_catalog."C",
    qty bigint,
    _valid_from timestamp with time zone NOT NULL,
    _valid_to timestamp with time zone,
    _as_of timestamp with time zone,
    _load_id bigint,
    _file text,
    _sheet text,
    _line bigint
)
WITH (fillfactor='90');
INSERT INTO public._landfall_appended_sales VALUES ('7d767147ac83f5e6501624ead8f58b62', 2, NULL);
INSERT INTO public._landfall_files_orders VALUES ('orders', '501cc1f3e2ba5fc3bdba0702a2af03ab', '2025-03-01.csv', '9a012c-66417cc35d550-7e', '2025-03-01 09:00:00+09', '9bcdda60bbe2d1d3536329b1eded21df', 'ce61abb1db80f941fb5eb007623d739f', '75dd7bd0bc1602d51f051cbdc22698e8', 1, 1, '["id","modified","unit price"]', 4, 1, false, false, false);
INSERT INTO public._landfall_files_sales VALUES ('sales', 'd0c597aa7acf9cf40d7c849db20e36af', '2025-03-01.csv', '9a012e-66417cc35d661-1b', '2025-03-01 09:00:00+09', '0002d51036cd1a4a49c567a0df02237d', '71633d681ea0b53e2c7a51f301a105ad', '463ffadbe6686341f4dd3b792458a426', 1, 1, '["item","price"]', 2, 0, false, false, false);
INSERT INTO public._landfall_files_stock VALUES ('stock', '0c55c54fecd8059fa439ffd5408ef4af', '2025-03-01.csv', '9a0134-66417cc35d7ee-16', '2025-03-01 09:00:00+09', '7333943e0f97db768b427752dc795323', '85050c5217c0f6e123bfa96d11b9d470', '463ffadbe6686341f4dd3b792458a426', 1, 1, '["bin","item","qty"]', 1, 0, false, false, false);
INSERT INTO public._landfall_files_stock VALUES ('stock', 'b69335e7b97996d4cfd39c720923d462', '2025-01-01.csv', '9a0130-66417cc35d758-1e', '2025-01-01 09:00:00+09', '8401dcc670088f19ae725dd2d92d8d35', '5bd62d2a1d0cdbbfe66eccccaaebb206', '463ffadbe6686341f4dd3b792458a426', 1, 1, '["bin","item","qty"]', 2, 0, false, false, false);
INSERT INTO public._landfall_loads_orders VALUES (1, 'orders', '2027-01-03 00:20:33.643544+09', '2027-01-03 00:20:33.698017+09', 4, 2, 0, 1, 0, 0, 0, 0, 1, 0, 0, 1, 0, '{"deleted":1,"drift":[],"duplicates":0,"files_loaded":1,"filtered":0,"inserted":2,"load_id":1,"notes":[],"pipeline":"orders","refused":[],"rejected":1,"rejects":[],"removed":0,"rows_read":4,"skipped":[],"stale":0,"ties":0,"unchanged":0,"updated":0}');
INSERT INTO public._landfall_loads_sales VALUES (1, 'sales', '2027-01-03 00:20:33.856153+09', '2027-01-03 00:20:33.88668+09', 2, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, '{"deleted":0,"drift":[],"duplicates":0,"files_loaded":1,"filtered":0,"inserted":2,"load_id":1,"notes":[],"pipeline":"sales","refused":[],"rejected":0,"rejects":[],"removed":0,"rows_read":2,"skipped":[],"stale":0,"ties":0,"unchanged":0,"updated":0}');
INSERT INTO public._landfall_loads_stock VALUES (1, 'stock', '2027-01-03 00:20:33.749305+09', '2027-01-03 00:20:33.802599+09', 3, 2, 0, 0, 1, 0, 0, 0, 0, 0, 1, 2, 0, '{"deleted":0,"drift":[],"duplicates":0,"files_loaded":2,"filtered":0,"inserted":2,"load_id":1,"notes":[],"pipeline":"stock","refused":[],"rejected":0,"rejects":[],"removed":1,"rows_read":3,"skipped":[],"stale":0,"ties":0,"unchanged":1,"updated":0}');
INSERT INTO public._landfall_rejects_orders VALUES ('501cc1f3e2ba5fc3bdba0702a2af03ab', '963de22d12518cc44a4344364efb53da', 'orders', '2025-03-01.csv', NULL, 5, 'A5', 'id', '', 'key column "id" is empty', NULL, '{"Unit Price":"9","modified":"2025-03-01 09:00"}', 1, NULL);
INSERT INTO public._landfall_snapshots_stock VALUES ('2025-01-01 09:00:00+09', '2025-01-01.csv', 'b69335e7b97996d4cfd39c720923d462', true, 1);
INSERT INTO public._landfall_snapshots_stock VALUES ('2025-03-01 09:00:00+09', '2025-03-01.csv', '0c55c54fecd8059fa439ffd5408ef4af', true, 1);
INSERT INTO public._landfall_state_orders VALUES ('table', 1, '{"last_load":1,"layout":{"shape":{"mode":"upsert","key":["id"],"optional_key":[],"key_case":"ignore","latest_by":"modified","snapshot":null},"own":true,"has_padded_keys":false,"columns":[{"name":"id","typed_by":"values","loaded":true,"type":"text","whole_digits":0,"beyond_float":false},{"name":"Unit Price","typed_by":"values","loaded":true,"type":"decimal(38,2)","whole_digits":1,"beyond_float":false},{"name":"modified","typed_by":"values","loaded":true,"type":"timestamp","whole_digits":0,"beyond_float":false}],"version":{"type":"timestamp","whole_digits":0,"beyond_float":false}},"pipelines":["orders"],"last_snapshot":null,"numbered":0,"rebuilt_in":0}');
INSERT INTO public._landfall_state_sales VALUES ('table', 1, '{"last_load":1,"layout":{"shape":{"mode":"append","key":[],"optional_key":[],"key_case":"exact","latest_by":null,"snapshot":null},"own":true,"has_padded_keys":false,"columns":[{"name":"item","typed_by":"values","loaded":true,"type":"text","whole_digits":0,"beyond_float":false},{"name":"price","typed_by":"values","loaded":true,"type":"decimal(38,1)","whole_digits":1,"beyond_float":false}],"version":{"type":"empty","whole_digits":0,"beyond_float":false}},"pipelines":["sales"],"last_snapshot":null,"numbered":0,"rebuilt_in":0}');
INSERT INTO public._landfall_state_stock VALUES ('table', 1, '{"last_load":1,"layout":{"shape":{"mode":"history","key":["item","bin"],"optional_key":[],"key_case":"exact","latest_by":null,"snapshot":"file"},"own":true,"has_padded_keys":false,"columns":[{"name":"item","typed_by":"values","loaded":true,"type":"text","whole_digits":0,"beyond_float":false},{"name":"bin","typed_by":"values","loaded":true,"type":"text","whole_digits":0,"beyond_float":false},{"name":"qty","typed_by":"values","loaded":true,"type":"integer","whole_digits":1,"beyond_float":false}],"version":{"type":"empty","whole_digits":0,"beyond_float":false}},"pipelines":["stock"],"last_snapshot":"2025-03-01T00:00:00Z","numbered":0,"rebuilt_in":0}');
INSERT INTO public._landfall_tombstones_orders VALUES ('c3', '2025-03-01 09:00:00', '2025-03-01 09:00:00+09', 1, '2025-03-01.csv', NULL, 4);
INSERT INTO public.orders VALUES ('A1', 1.5, '2025-03-01 09:00:00', '2025-03-01 09:00:00+09', 1, '2025-03-01.csv', NULL, 2, 'a1');
INSERT INTO public.orders VALUES ('B2', 2.25, '2025-03-01 09:00:00', '2025-03-01 09:00:00+09', 1, '2025-03-01.csv', NULL, 3, 'b2');
INSERT INTO public.sales VALUES ('tea', 1.5, 1, '2027-01-03 00:20:33.856153+09', '2025-03-01 09:00:00+09', 1, '2025-03-01.csv', NULL, 2);
INSERT INTO public.sales VALUES ('tea', 1.5, 2, '2027-01-03 00:20:33.856153+09', '2025-03-01 09:00:00+09', 1, '2025-03-01.csv', NULL, 3);
INSERT INTO public.stock VALUES ('bolt', '1', 5, '2025-01-01 09:00:00+09', NULL, '2025-01-01 09:00:00+09', 1, '2025-01-01.csv', NULL, 2);
INSERT INTO public.stock VALUES ('nut', '1', 9, '2025-01-01 09:00:00+09', '2025-03-01 09:00:00+09', '2025-01-01 09:00:00+09', 1, '2025-01-01.csv', NULL, 3);
ALTER TABLE ONLY public._landfall_appended_sales
    ADD CONSTRAINT _landfall_appended_sales_pkey PRIMARY KEY (_landfall_key);
ALTER TABLE ONLY public._landfall_files_orders
    ADD CONSTRAINT _landfall_files_orders_pkey PRIMARY KEY (pipeline, id);
ALTER TABLE ONLY public._landfall_files_sales
    ADD CONSTRAINT _landfall_files_sales_pkey PRIMARY KEY (pipeline, id);
ALTER TABLE ONLY public._landfall_files_stock
    ADD CONSTRAINT _landfall_files_stock_pkey PRIMARY KEY (pipeline, id);
ALTER TABLE ONLY public._landfall_loads_orders
    ADD CONSTRAINT _landfall_loads_orders_pkey PRIMARY KEY (load_id);
ALTER TABLE ONLY public._landfall_loads_sales
    ADD CONSTRAINT _landfall_loads_sales_pkey PRIMARY KEY (load_id);
ALTER TABLE ONLY public._landfall_loads_stock
    ADD CONSTRAINT _landfall_loads_stock_pkey PRIMARY KEY (load_id);
ALTER TABLE ONLY public._landfall_rejects_orders
    ADD CONSTRAINT _landfall_rejects_orders_pkey PRIMARY KEY (source, place);
ALTER TABLE ONLY public._landfall_snapshots_stock
    ADD CONSTRAINT _landfall_snapshots_stock_pkey PRIMARY KEY (as_of);
ALTER TABLE ONLY public._landfall_state_orders
    ADD CONSTRAINT _landfall_state_orders_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public._landfall_state_sales
    ADD CONSTRAINT _landfall_state_sales_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public._landfall_state_stock
    ADD CONSTRAINT _landfall_state_stock_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public._landfall_tombstones_orders
    ADD CONSTRAINT _landfall_tombstones_orders_pkey PRIMARY KEY (_landfall_key);
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (_landfall_key);
ALTER TABLE ONLY public.sales
    ADD CONSTRAINT sales_pkey PRIMARY KEY (_load_id, _row_no);
ALTER TABLE ONLY public.stock
    ADD CONSTRAINT stock_pkey PRIMARY KEY (item, bin, _valid_from);
