CREATE TABLE public._landfall_changes_stock (
    load_id bigint NOT NULL,
    piece bigint NOT NULL,
    made_at timestamp with time zone,
    size bigint,
    header text,
    rows bytea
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
    overwritten boolean,
    rows_digest text,
    keys_digest text,
    earlier_digests text,
    headers text,
    loaded_as text,
    undone text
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
    overwritten boolean,
    rows_digest text,
    keys_digest text,
    earlier_digests text,
    headers text,
    loaded_as text,
    undone text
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
    overwritten boolean,
    rows_digest text,
    keys_digest text,
    earlier_digests text,
    headers text,
    loaded_as text,
    undone text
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
    report text,
    error text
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
    report text,
    error text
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
    report text,
    error text
)
WITH (fillfactor='90');
CREATE TABLE public._landfall_prints_sales (
    source text NOT NULL COLLATE pg_catalog."C",
    piece bigint NOT NULL,
    load_id bigint,
    prints bytea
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
    resolved_by bigint,
    code text,
    seen_in bigint,
    cells bytea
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
INSERT INTO public._landfall_changes_stock VALUES (1, 0, '2027-01-03 00:20:34.375967+09', 82, '{"given_in":1,"hashed":["_valid_to"],"kind":"inverse","op":"update","part":"rows"}', '\x28b52ffd20efa5040092471a25b027c3010cc3304ba44914e2460b07b2691bc920c47a17b05c8a9a2b18cc2c120db937db29ff8f9818064b31903949f6df42440248bc7c635efdaa6c4ef217831a0f92e6c359b818dfd3c8175d24311ed7c0f81c4e4245e44cf8e117f46ffd03fd97feabbfd209011100aea14720912b00e48269ae5445601e07ad00514096ab9d18380061e89c1bbf333b80f1068005');
INSERT INTO public._landfall_changes_stock VALUES (1, 1, '2027-01-03 00:20:34.375967+09', 130, '{"basis":{"feed":false,"in_order":false,"live":false,"snapshot":{"follows_files":false,"time":"2025-03-01T00:00:00Z","trusted":true}},"content":[],"given_in":1,"is_shown":false,"kind":"given"}', '\x28b52ffd607f00e5050052ca202460559b3130ac21c875946e63ee6e2a0733995a6105c10ba7375ba186a190a3cd8bd4bfa581bfa403013d8ee27116d1137df337cafe35c10008a84c780051a615d9cfa05ffe45d9b4e2336cc695929b762edc69e3836dee3e645bf8a846554dba16ab27257b4d16d22074d4141d6cf149919def1bbf81e9affa1ff42fe8cfe82fd0a3170060119a0b40c6f6400a5c0619e3b919e63d2fa380ac73d600b7802c573b8eb9500661686e9352db81b96daba63c85708b1c186803');
INSERT INTO public._landfall_changes_stock VALUES (1, 2, '2027-01-03 00:20:34.375967+09', 0, '{"content":["item","bin","qty"],"follows_files":false,"given_in":1,"kind":"snapshot","replaced":null,"row":{"as_of":"2025-03-01T00:00:00Z","file":"2025-03-01.csv","load_id":1,"source":"0c55c54fecd8059fa439ffd5408ef4af","trusted":true}}', NULL);
INSERT INTO public._landfall_files_orders VALUES ('orders', '501cc1f3e2ba5fc3bdba0702a2af03ab', '2025-03-01.csv', '9a013c-66417cc3faf02-7e', '2025-03-01 09:00:00+09', '9bcdda60bbe2d1d3536329b1eded21df', 'f916cb32a57c764688b2e3bbf9d1ccab', '1e7d57aa40ee1034f0b1a49cd81975c0', 1, 1, '["id","modified","unit price"]', 4, 1, false, false, false, 'e77db82bbb320dcc451c50cd7426b7b0', '000000000000000281acc3ea2f16f6bc', NULL, '["gone","id","modified","unit price"]', NULL, NULL);
INSERT INTO public._landfall_files_sales VALUES ('sales', 'd0c597aa7acf9cf40d7c849db20e36af', '2025-03-01.csv', '9a013e-66417cc3faf69-1b', '2025-03-01 09:00:00+09', '0002d51036cd1a4a49c567a0df02237d', '08af5dd805e1912ba912c2b1483402eb', '2088b3ef96a57c3e36a8782646644efd', 1, 1, '["item","price"]', 2, 0, false, false, false, '8e9376ceb7f25c9cf9a79d3a03e475f2', '00000000000000000000000000000000', NULL, '["item","price"]', NULL, NULL);
INSERT INTO public._landfall_files_stock VALUES ('stock', '0c55c54fecd8059fa439ffd5408ef4af', '2025-03-01.csv', '9a0144-66417cc3fafe5-16', '2025-03-01 09:00:00+09', '7333943e0f97db768b427752dc795323', '5f4b69e6f93cf3b572c0c270b5f6102e', '2088b3ef96a57c3e36a8782646644efd', 1, 1, '["bin","item","qty"]', 1, 0, false, false, false, 'c1af161ff7a1374ac6be455d1878b6d7', '000000000000000062117c643f8e7237', NULL, '["bin","item","qty"]', NULL, NULL);
INSERT INTO public._landfall_files_stock VALUES ('stock', 'b69335e7b97996d4cfd39c720923d462', '2025-01-01.csv', '9a0140-66417cc3fafba-1e', '2025-01-01 09:00:00+09', '8401dcc670088f19ae725dd2d92d8d35', 'f182db79df74166f34cd20535ef379c1', '2088b3ef96a57c3e36a8782646644efd', 1, 1, '["bin","item","qty"]', 2, 0, false, false, false, 'f9dc0bb952557940c3f43f8419d4408a', '0000000000000000af37efb72bff4800', NULL, '["bin","item","qty"]', NULL, NULL);
INSERT INTO public._landfall_loads_orders VALUES (1, 'orders', '2027-01-03 00:20:34.188786+09', '2027-01-03 00:20:34.333723+09', 4, 2, 0, 1, 0, 0, 0, 0, 1, 0, 0, 1, 0, '{"awaiting_retry":0,"deleted":1,"drift":[],"duplicates":0,"files":["2025-03-01.csv"],"files_loaded":1,"filtered":0,"inserted":2,"load_id":1,"notes":[],"open_rejects":1,"pipeline":"orders","placeholders":0,"quiet_since":null,"refused":[],"rejected":1,"rejects":[],"removed":0,"rows_read":4,"skipped":[],"stale":0,"ties":0,"unchanged":0,"updated":0}', NULL);
INSERT INTO public._landfall_loads_sales VALUES (1, 'sales', '2027-01-03 00:20:34.54663+09', '2027-01-03 00:20:34.628631+09', 2, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, '{"awaiting_retry":0,"deleted":0,"drift":[],"duplicates":0,"files":["2025-03-01.csv"],"files_loaded":1,"filtered":0,"inserted":2,"load_id":1,"notes":[],"open_rejects":0,"pipeline":"sales","placeholders":0,"quiet_since":null,"refused":[],"rejected":0,"rejects":[],"removed":0,"rows_read":2,"skipped":[],"stale":0,"ties":0,"unchanged":0,"updated":0}', NULL);
INSERT INTO public._landfall_loads_stock VALUES (1, 'stock', '2027-01-03 00:20:34.375967+09', '2027-01-03 00:20:34.500873+09', 3, 2, 0, 0, 1, 0, 0, 0, 0, 0, 1, 2, 0, '{"awaiting_retry":0,"deleted":0,"drift":[],"duplicates":0,"files":["2025-01-01.csv","2025-03-01.csv"],"files_loaded":2,"filtered":0,"inserted":2,"load_id":1,"notes":[],"open_rejects":0,"pipeline":"stock","placeholders":0,"quiet_since":null,"refused":[],"rejected":0,"rejects":[],"removed":1,"rows_read":3,"skipped":[],"stale":0,"ties":0,"unchanged":1,"updated":0}', NULL);
INSERT INTO public._landfall_prints_sales VALUES ('d0c597aa7acf9cf40d7c849db20e36af', 0, 1, '\x3300000000000000071000000080d40102f2402fd480d40102f2402fd407000000000700000000070000000006000000000604000000060500000009000000000000006974656d7072696365');
INSERT INTO public._landfall_rejects_orders VALUES ('501cc1f3e2ba5fc3bdba0702a2af03ab', '963de22d12518cc44a4344364efb53da', 'orders', '2025-03-01.csv', NULL, 5, 'A5', 'id', '', 'key column "id" is empty', NULL, '{"Unit Price":"9","modified":"2025-03-01 09:00"}', 1, NULL, 'invalid_key', 1, NULL);
INSERT INTO public._landfall_snapshots_stock VALUES ('2025-01-01 09:00:00+09', '2025-01-01.csv', 'b69335e7b97996d4cfd39c720923d462', true, 1);
INSERT INTO public._landfall_snapshots_stock VALUES ('2025-03-01 09:00:00+09', '2025-03-01.csv', '0c55c54fecd8059fa439ffd5408ef4af', true, 1);
INSERT INTO public._landfall_state_orders VALUES ('pipeline:orders', 2, '{"mark":{"column":null,"high":null,"resume_from":null,"recent":[],"token":null},"last_read":null,"fingerprint":null,"settings":null,"keys_scanned":null,"identifying":[],"listing":null,"accepted":[],"before_transform":{},"conventions":{"gone":{"marks":[false,false],"orders":[false,false],"unit":null,"boolean_pairs":0,"key_dates":null,"key_digits":{"padded":null,"shortest":null}},"id":{"marks":[false,false],"orders":[false,false],"unit":null,"boolean_pairs":0,"key_dates":null,"key_digits":{"padded":null,"shortest":null}},"modified":{"marks":[false,false],"orders":[false,false],"unit":null,"boolean_pairs":0,"key_dates":null,"key_digits":{"padded":null,"shortest":null}},"unit price":{"marks":[true,false],"orders":[false,false],"unit":null,"boolean_pairs":0,"key_dates":null,"key_digits":{"padded":null,"shortest":null}}},"revision":null,"rejects":{"open":1,"awaiting":0,"newest":0,"next_retry":"1970-01-01T00:00:00Z","wait_seconds":0},"retries_from":0,"last_arrival":null}');
INSERT INTO public._landfall_state_orders VALUES ('table', 2, '{"last_load":1,"layout":{"shape":{"mode":"upsert","key":["id"],"optional_key":[],"key_case":"ignore","latest_by":"modified","snapshot":null,"policy":{"ignore_changes":[],"only":null,"blanks":"clear","on_delete":"remove"}},"own":true,"has_padded_keys":false,"stamps_versions":false,"columns":[{"name":"id","typed_by":"values","loaded":true,"type":"text","whole_digits":0,"beyond_float":false,"formatted":false},{"name":"Unit Price","typed_by":"values","loaded":true,"type":"decimal(38,2)","whole_digits":1,"beyond_float":false,"formatted":true},{"name":"modified","typed_by":"values","loaded":true,"type":"timestamp","whole_digits":0,"beyond_float":false,"formatted":false}],"version":{"type":"timestamp","whole_digits":0,"beyond_float":false,"formatted":false}},"pipelines":["orders"],"last_snapshot":null,"numbered":0,"rebuilt_in":0,"had_rows":true,"was_emptied":false,"journal":{"from":1,"created_in":1,"oldest":"2027-01-02T15:20:34.188786Z"},"last_delivery":null}');
INSERT INTO public._landfall_state_sales VALUES ('pipeline:sales', 2, '{"mark":{"column":null,"high":null,"resume_from":null,"recent":[],"token":null},"last_read":null,"fingerprint":null,"settings":null,"keys_scanned":null,"identifying":[],"listing":null,"accepted":[],"before_transform":{},"conventions":{"item":{"marks":[false,false],"orders":[false,false],"unit":null,"boolean_pairs":0,"key_dates":null,"key_digits":{"padded":null,"shortest":null}},"price":{"marks":[true,false],"orders":[false,false],"unit":null,"boolean_pairs":0,"key_dates":null,"key_digits":{"padded":null,"shortest":null}}},"revision":null,"rejects":{"open":0,"awaiting":0,"newest":0,"next_retry":"1970-01-01T00:00:00Z","wait_seconds":0},"retries_from":0,"last_arrival":null}');
INSERT INTO public._landfall_state_sales VALUES ('table', 2, '{"last_load":1,"layout":{"shape":{"mode":"append","key":[],"optional_key":[],"key_case":"exact","latest_by":null,"snapshot":null,"policy":{"ignore_changes":[],"only":null,"blanks":"clear","on_delete":"remove"}},"own":true,"has_padded_keys":false,"stamps_versions":false,"columns":[{"name":"item","typed_by":"values","loaded":true,"type":"text","whole_digits":0,"beyond_float":false,"formatted":false},{"name":"price","typed_by":"values","loaded":true,"type":"decimal(38,1)","whole_digits":1,"beyond_float":false,"formatted":true}],"version":{"type":"empty","whole_digits":0,"beyond_float":false,"formatted":false}},"pipelines":["sales"],"last_snapshot":null,"numbered":0,"rebuilt_in":0,"had_rows":true,"was_emptied":false,"journal":{"from":1,"created_in":1,"oldest":"2027-01-02T15:20:34.546630Z"},"last_delivery":null}');
INSERT INTO public._landfall_state_stock VALUES ('pipeline:stock', 2, '{"mark":{"column":null,"high":null,"resume_from":null,"recent":[],"token":null},"last_read":null,"fingerprint":null,"settings":null,"keys_scanned":null,"identifying":[],"listing":null,"accepted":[],"before_transform":{},"conventions":{"bin":{"marks":[false,false],"orders":[false,false],"unit":null,"boolean_pairs":0,"key_dates":null,"key_digits":{"padded":null,"shortest":1}},"item":{"marks":[false,false],"orders":[false,false],"unit":null,"boolean_pairs":0,"key_dates":null,"key_digits":{"padded":null,"shortest":null}},"qty":{"marks":[false,false],"orders":[false,false],"unit":null,"boolean_pairs":0,"key_dates":null,"key_digits":{"padded":null,"shortest":null}}},"revision":null,"rejects":{"open":0,"awaiting":0,"newest":0,"next_retry":"1970-01-01T00:00:00Z","wait_seconds":0},"retries_from":0,"last_arrival":null}');
INSERT INTO public._landfall_state_stock VALUES ('table', 2, '{"last_load":1,"layout":{"shape":{"mode":"history","key":["item","bin"],"optional_key":[],"key_case":"exact","latest_by":null,"snapshot":"file","policy":{"ignore_changes":[],"only":null,"blanks":"clear","on_delete":"remove"}},"own":true,"has_padded_keys":false,"stamps_versions":false,"columns":[{"name":"item","typed_by":"values","loaded":true,"type":"text","whole_digits":0,"beyond_float":false,"formatted":false},{"name":"bin","typed_by":"values","loaded":true,"type":"text","whole_digits":0,"beyond_float":false,"formatted":false},{"name":"qty","typed_by":"values","loaded":true,"type":"integer","whole_digits":1,"beyond_float":false,"formatted":false}],"version":{"type":"empty","whole_digits":0,"beyond_float":false,"formatted":false}},"pipelines":["stock"],"last_snapshot":"2025-03-01T00:00:00Z","numbered":0,"rebuilt_in":0,"had_rows":true,"was_emptied":false,"journal":{"from":1,"created_in":1,"oldest":"2027-01-02T15:20:34.375967Z"},"last_delivery":null}');
INSERT INTO public._landfall_tombstones_orders VALUES ('c3', '2025-03-01 09:00:00', '2025-03-01 09:00:00+09', 1, '2025-03-01.csv', NULL, 4);
INSERT INTO public.orders VALUES ('A1', 1.5, '2025-03-01 09:00:00', '2025-03-01 09:00:00+09', 1, '2025-03-01.csv', NULL, 2, 'a1');
INSERT INTO public.orders VALUES ('B2', 2.25, '2025-03-01 09:00:00', '2025-03-01 09:00:00+09', 1, '2025-03-01.csv', NULL, 3, 'b2');
INSERT INTO public.sales VALUES ('tea', 1.5, 1, '2027-01-03 00:20:34.54663+09', '2025-03-01 09:00:00+09', 1, '2025-03-01.csv', NULL, 2);
INSERT INTO public.sales VALUES ('tea', 1.5, 2, '2027-01-03 00:20:34.54663+09', '2025-03-01 09:00:00+09', 1, '2025-03-01.csv', NULL, 3);
INSERT INTO public.stock VALUES ('bolt', '1', 5, '2025-01-01 09:00:00+09', NULL, '2025-01-01 09:00:00+09', 1, '2025-01-01.csv', NULL, 2);
INSERT INTO public.stock VALUES ('nut', '1', 9, '2025-01-01 09:00:00+09', '2025-03-01 09:00:00+09', '2025-01-01 09:00:00+09', 1, '2025-01-01.csv', NULL, 3);
ALTER TABLE ONLY public._landfall_changes_stock
    ADD CONSTRAINT _landfall_changes_stock_pkey PRIMARY KEY (load_id, piece);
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
ALTER TABLE ONLY public._landfall_prints_sales
    ADD CONSTRAINT _landfall_prints_sales_pkey PRIMARY KEY (source, piece);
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
CREATE INDEX stock__valid_to_idx ON public.stock USING btree (_valid_to) WHERE (_valid_to IS NULL);
