"""The allowlist of SQL functions that have no side effects."""

import re
from collections.abc import Collection

from sqlglot import exp

from callgate.policy.checks.base import split_names

_IMPURE = (exp.AIAgg, exp.AISummarizeAgg, exp.Secret, exp.ToFile)
# sqlglot groups its node classes by module. The functions in these modules are pure, except for `_IMPURE`.
_PURE_MODULES = split_names("aggregate array json math query string temporal")
_PURE_NODES = split_names(
    "And Or Xor Pow RegexpLike Typeof ApproxDistinct Case If Cast TryCast JSONCast Convert Coalesce Collate Exists"
    " Greatest Least Nullif Nvl2 DecodeCase EqualNull Try Rand Uuid WidthBucket Host WeekStart ToBoolean SafeFunc"
    " CurrentCatalog CurrentDatabase CurrentRole CurrentSchema CurrentSchemas CurrentUser CurrentVersion SessionUser"
    " AnonymousAggFunc CombinedAggFunc CombinedParameterizedAgg ParameterizedAgg CastToStrType CheckXml Collation"
    " ConnectByRoot CurrentAccount CurrentRegion CurrentWarehouse Float64 GetIgnoreCase HashAgg Hll Int64 IsArray"
    " IsNullValue LaxBool LaxFloat64 LaxInt64 LaxString Normal ParseIp Randn Randstr RangeBucket RegDomain Seq1 Seq2"
    " Seq4 Seq8 ToVariant Uniform XMLGet"
)
# Built-in functions that sqlglot parses as `Anonymous` in some dialect.
_PURE_FUNCTIONS = split_names(
    "age now clock_timestamp statement_timestamp transaction_timestamp timezone isfinite date_part make_date"
    " make_time make_timestamp make_timestamptz justify_days justify_hours justify_interval julianday unixepoch"
    " date time datetime strftime unix_timestamp from_unixtime weekday yearweek timediff time_to_sec sec_to_time"
    " adddate subdate makedate sysdate getutcdate to_json to_jsonb row_to_json array_to_json json_build_object"
    " jsonb_build_object json_build_array jsonb_build_array jsonb_agg json_each jsonb_each json_each_text json_tree"
    " jsonb_each_text json_array_elements jsonb_array_elements json_array_elements_text jsonb_array_elements_text"
    " json_array_length jsonb_array_length json_object_keys jsonb_object_keys json_typeof jsonb_typeof jsonb_pretty"
    " jsonb_set jsonb_strip_nulls jsonb_extract_path jsonb_extract_path_text jsonb_path_query jsonb_path_query_first"
    " jsonb_path_query_array jsonb_path_exists json_unquote json_length json_contains json_valid json_array"
    " cardinality array_upper array_lower array_dims array_ndims array_positions array_replace generate_subscripts"
    " regexp_match regexp_matches regexp_split_to_array regexp_split_to_table quote_ident quote_literal octet_length"
    " btrim printf field find_in_set to_tsvector to_tsquery plainto_tsquery websearch_to_tsquery ts_rank ts_headline"
    " similarity every total gcd lcm scale num_nulls num_nonnulls row daterange tsrange tstzrange int4range numrange"
    " count lower upper version pg_typeof pg_size_pretty pg_relation_size pg_total_relation_size pg_table_size"
    " pg_indexes_size pg_database_size pg_column_size pg_get_indexdef pg_get_viewdef pg_get_constraintdef pg_get_expr"
    " pg_get_userbyid pg_table_is_visible format_type obj_description col_description to_regclass pragma_table_info"
)
_PURE_IN_DIALECT = {
    "postgres": split_names(
        "abbrev aclexplode acldefault acosd area array_fill array_to_tsvector asind atan2d atand bit_count box"
        " broadcast center circle convert_from convert_to cosd cotd current_setting datemultirange diameter enum_first"
        " enum_last enum_range family format geography geometry geometrytype"
        " get_bit get_byte getdatabaseencoding has_any_column_privilege"
        " has_column_privilege has_database_privilege has_function_privilege has_schema_privilege"
        " has_sequence_privilege has_table_privilege height hostmask int8range isempty json_extract_path json_object"
        " json_populate_record json_populate_recordset json_to_record json_to_recordset json_to_tsvector jsonb_insert"
        " jsonb_object jsonb_path_match jsonb_populate_record jsonb_populate_recordset jsonb_set_lax jsonb_to_record"
        " jsonb_to_recordset jsonb_to_tsvector lower_inc lower_inf masklen min_scale multirange netmask network"
        " numnode parse_ident pg_backend_pid pg_blocking_pids pg_current_wal_lsn pg_encoding_to_char"
        " pg_function_is_visible pg_get_function_arguments pg_get_function_identity_arguments pg_get_function_result"
        " pg_get_functiondef pg_get_keywords pg_get_partkeydef pg_get_ruledef pg_get_serial_sequence pg_get_triggerdef"
        " pg_has_role pg_is_in_recovery pg_last_wal_receive_lsn pg_last_wal_replay_lsn pg_last_xact_replay_timestamp"
        " pg_partition_root pg_partition_tree pg_postmaster_start_time pg_size_bytes pg_tablespace_size"
        " pg_type_is_visible pg_wal_lsn_diff phraseto_tsquery point polygon querytree quote_nullable radius range_agg"
        " range_intersect_agg range_merge row_security_active set_bit set_byte set_masklen setweight sha224"
        " shobj_description sind string_to_table strip tand text timeofday timestamptz to_ascii to_regnamespace"
        " to_regproc to_regprocedure to_regrole to_regtype trim_array trim_scale ts_delete ts_filter ts_rank_cd"
        " tsvector_to_array unistr upper_inc upper_inf width xmlagg xpath xpath_exists"
    ),
    "clickhouse": split_names(
        "adddays addhours addminutes addmonths addseconds addweeks addyears any anyheavy anylast argmax argmin"
        " arrayall arrayavg arraycompact arrayconcat arraycount arraycumsum arraydifference arraydistinct arrayelement"
        " arrayenumerate arrayexists arrayfilter arrayfirst arrayflatten arrayintersect arrayjoin arraylast arraymap"
        " arraymax arraymin arrayreverse arrayreversesort arrayslice arraysort arraystringconcat arraysum arrayuniq"
        " arrayzip assumenotnull avg avgweighted base64decode base64encode bitand bitor bitxor cityhash64 corr"
        " cosinedistance countdistinct covarpop covarsamp currentdatabase cutquerystring datename divide domain"
        " domainwithoutwww empty endswith extractall extracturlparameter formatdatetime formatreadablequantity"
        " formatreadablesize formatreadabletimedelta fromunixtimestamp fromunixtimestamp64milli geodistance"
        " greatcircledistance grouparray groupuniqarray has hasall hasany hastoken hex indexof intdiv ipv4numtostring"
        " ipv4stringtonum isfinite isnan isnotnull isnull isvalidjson jsonhas jsonlength jsontype l2distance"
        " laginframe leadinframe leftpad lengthutf8 lowerutf8 mapcontains mapkeys mapvalues match max median min minus"
        " modulo multiif multiply multisearchany notempty now64 numbers path plus positioncaseinsensitive protocol"
        " querystring range replaceall replaceone replaceregexpall replaceregexpone retention rightpad roundbankers"
        " sequencecount sequencematch siphash64 splitbychar splitbyregexp splitbystring startswith stddevpop"
        " stddevsamp substringutf8 subtractdays subtracthours subtractminutes subtractmonths subtractseconds"
        " subtractweeks subtractyears sum today topk topleveldomain transform trimboth trimleft trimright tuple"
        " tupleelement unhex upperutf8 varpop varsamp windowfunnel xxhash64 yesterday"
    ),
    "snowflake": split_names(
        "array_compact array_construct_compact array_flatten array_insert array_to_string as_array as_boolean as_char"
        " as_date as_decimal as_double as_integer as_number as_object as_varchar conditional_change_event"
        " conditional_true_event dayofweekiso get get_path hash haversine is_boolean is_date is_decimal is_double"
        " is_integer is_object is_varchar object_delete object_keys object_pick ratio_to_report split_to_table"
        " strtok_split_to_table to_geography to_geometry to_object to_varchar to_xml try_to_geography try_to_geometry"
        " try_to_numeric weekiso yearofweek"
    ),
    "mysql": split_names(
        "addtime bin bin_to_uuid bit_count charset coercibility collation connection_id conv crc32 export_set"
        " format_bytes format_pico_time from_days get_format inet6_aton inet6_ntoa inet_aton inet_ntoa interval"
        " is_ipv4 is_ipv6 is_uuid json_array_append json_array_insert json_contains_path json_depth json_insert"
        " json_merge_patch json_merge_preserve json_overlaps json_pretty json_quote json_replace json_search"
        " json_storage_size make_set microsecond mid oct ord period_add period_diff quote strcmp subtime system_user"
        " time_format to_seconds unhex user uuid_to_bin"
    ),
    "sqlite": split_names(
        "bm25 changes highlight json json_error_position json_extract json_insert json_object json_patch json_pretty"
        " json_quote json_remove json_replace json_set jsonb jsonb_extract last_insert_rowid likelihood likely"
        " matchinfo offsets pragma_foreign_key_list pragma_index_info pragma_index_list pragma_index_xinfo"
        " pragma_table_list pragma_table_xinfo quote snippet total_changes unlikely"
    ),
    "duckdb": split_names(
        "arbitrary array_concat array_cosine_distance array_cosine_similarity array_distance array_extract"
        " array_has_any array_inner_product array_sort array_transform array_value bar base64 bin bit_count century"
        " damerau_levenshtein date_sub datepart datesub days_in_month decade element_at entropy enum_code enum_first"
        " enum_last enum_range epoch_ns epoch_us even favg fmod format_bytes fsum gamma geomean hamming hash histogram"
        " isoyear jaccard jaro_similarity json_exists json_group_array json_group_object json_group_structure"
        " json_merge_patch json_pretty json_quote json_structure json_transform json_value list_avg list_concat"
        " list_cosine_similarity list_count list_dot_product list_element list_extract list_first list_has_all"
        " list_last list_median list_position list_reduce list_reverse list_reverse_sort list_select list_sort"
        " list_sum list_unique list_zip mad map_concat map_contains map_entries map_extract mean microsecond"
        " millisecond nfc_normalize ord parse_dirname parse_filename parse_path prefix product regexp_escape"
        " round_even strip_accents strlen struct_insert suffix to_base to_hours to_minutes to_months to_seconds"
        " to_weeks to_years try_strptime union_extract union_tag url_decode url_encode weighted_avg"
    ),
    "tsql": split_names(
        "checksum choose col_length col_name columnproperty datalength datetime2fromparts db_id db_name isdate isjson"
        " isnumeric json_modify nchar object_definition object_id object_name object_schema_name objectproperty"
        " parsename patindex quotename schema_id schema_name serverproperty stdevp str string_split switchoffset"
        " sysutcdatetime todatetimeoffset type_name var varp"
    ),
}
# Without their `st_` prefix. A prefix match would admit PostGIS's topology functions, which write.
_SPATIAL_FUNCTIONS = split_names(
    "3ddistance 3ddwithin 3dintersects 3dlength area asbinary asencodedpolyline asewkb asewkt asgeojson asgml askml"
    " asmvt asmvtgeom assvg astext aswkb aswkt azimuth boundary buffer centroid closestpoint clusterdbscan"
    " clusterkmeans collect collectionextract concavehull contains containsproperly convexhull coorddim coveredby"
    " covers crosses difference dimension disjoint distance distance_sphere distancesphere distancespheroid dump"
    " dumppoints dumprings dwithin endpoint envelope equals expand extent exteriorring flipcoordinates force2d force3d"
    " geogfromtext geogfromwkb geogpoint geographyfromtext geohash geometryfromtext geometryn geometrytype"
    " geomfromewkb geomfromewkt geomfromgeohash geomfromgeojson geomfromtext geomfromwkb hausdorffdistance hexagongrid"
    " interiorringn intersection intersects isclosed isempty isring issimple isvalid isvalidreason latitude length"
    " lineinterpolatepoint linelocatepoint linemerge linesubstring longitude m makebox2d makeenvelope makeline"
    " makepoint makepolygon makevalid maxdistance multi ndims npoints numgeometries numinteriorrings numpoints"
    " overlaps perimeter point pointfromtext pointn pointonsurface polygon polygonfromtext project relate reverse"
    " rotate scale segmentize setsrid shortestline simplify simplifypreservetopology snap snaptogrid split squaregrid"
    " srid startpoint subdivide symdifference tileenvelope touches transform translate unaryunion union within x xmax"
    " xmin y ymax ymin z"
)
_CLICKHOUSE_FAMILIES = re.compile(
    r"(?:toU?Int\d+|to(?:Float|Decimal|IPv)\d+|toDate(?:Time)?(?:32|64)?|toUUID|parseDateTime(?:32|64)?(?:BestEffort)?)"
    r"(?:OrNull|OrZero|OrDefault)?"
    r"|to(?:StartOf|Interval|DayOf|Relative|LastDayOf|UnixTimestamp|YYYY|ISO)\w*"
    r"|to(?:Year|Quarter|Month|Week|YearWeek|Monday|Hour|Minute|Second|Time|TimeZone|String|FixedString|Bool|TypeName)"
    r"|(?:JSON|simpleJSON)Extract(?:String|U?Int|Float|Bool|Raw|ArrayRaw|Keys|KeysAndValues)?"
)


def is_pure_function(function: exp.Func, dialect: str, extra: Collection[str]) -> bool:
    """Returns whether `function` has no side effects. `extra` holds the lowercase names that the policy adds."""
    is_unknown = isinstance(function, exp.Anonymous)
    if is_unknown and not isinstance(function.this, str):  # A quoted name may refer to a user-defined function.
        return False
    names = [function.name] if is_unknown else function.sql_names()
    schema = _get_schema_name(function)
    if any(f"{schema}.{name.lower()}".removeprefix(".") in extra for name in names):
        return True
    if schema not in ("", "pg_catalog") or isinstance(function, _IMPURE):
        return False
    if is_unknown:
        return _is_pure_builtin(function.name, dialect)
    return get_module_name(function) in _PURE_MODULES or type(function).__name__ in _PURE_NODES


def _is_pure_builtin(name: str, dialect: str) -> bool:
    if dialect == "clickhouse" and _CLICKHOUSE_FAMILIES.fullmatch(name):
        return True
    name = name.lower()
    is_spatial = name.startswith("st_") and name.removeprefix("st_") in _SPATIAL_FUNCTIONS
    return is_spatial or name in _PURE_FUNCTIONS or name in _PURE_IN_DIALECT.get(dialect, ())


def get_module_name(node: exp.Expr) -> str:
    return type(node).__module__.rpartition(".")[2]


def _get_schema_name(function: exp.Expr) -> str:
    parent = function.parent
    if isinstance(parent, exp.Dot) and parent.expression is function:
        return parent.this.name.lower() if isinstance(parent.this, exp.Identifier) else "?"
    return parent.db.lower() if isinstance(parent, exp.Table) and parent.this is function else ""
