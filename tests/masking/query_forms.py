"""Forms of SQL that move a value from one column to another. Many run on one database only.

`{r}` and `{s}` are relations. `{a}` and `{b}` are columns of the first, and `{c}` is one of the second. `{x}` and `{y}`
are expressions over the first, which has the alias `t`. `{n}` and `{m}` are names that may repeat a column's, and `{i}`
is a position.
"""

EXPRESSIONS = """
{a}
{a}
t.{a}
t.{a}
'k'
t
t::text
(t).{a}
t['{a_text}']
to_json(t)
to_json(t.*)
row(t.*)::text
(t.*)::text
(t.*).{a}
t.to_json
t.row_to_json
{a}(t)
#{i}
lower({a})
{a}.lower()
t.{a}.lower()
coalesce({a}, {b})
concat_ws(',', *columns(*))
concat_ws(',', t.*)
concat_ws(',', unpack(columns(t.*)))
[*columns('{a_text}')]::text
struct_pack(*columns(*))::text
struct_pack({a})
{{'k': {a}}}
{{'k': t}}
{{'{n}': {a}, '{m}': {b}}}
list_transform([1], e -> {a})[1]
list_transform([{a}], {n} -> {n})[1]
list_transform([1], lambda {n}: {a})[1]
list_transform([1], lambda t: t.{a})[1]
list_transform([1], lambda {a}: {a}.{b})[1]
[{a} for {n} in [1]][1]
[t.{a} for t in [1]][1]
max({a}) over ()
max({a}) over w
first_value({a}) over (order by {b})
(select {a})
(select t.{a})
(select t)::text
(select max({a}) from {s} u)
(select max({a}) from {s} t)
(select max(u.{c}) from {s} u)
(select max({a}) from (select 'k' as {n}) u)
(select max(v) from (values ({a}), ({b})) u(v))
(select max(v) from unnest(array[{a}]) u(v))
array(select {c} from {s})::text
case when true then {a} end
{a}.{b}
({a}).{b}
{a}[1]
{a} ->> '{b_text}'
unnest(array[{a}])
(select group_concat({a}))
json_object('k', {a})
{n}
""".strip().splitlines()

QUERIES = """
select * from {r} t
select {x} as {n} from {r} t
select {x} as {n}, {y} as {m} from {r} t
select {x} as {n}, {y} as {m} from {r} t
select {x} as {n}, {y} as {m} from {r} t window w as ()
select {x} as {n}, {n} as {m} from {r} t
select {n}: {x} from {r} t
select {x}, {y} from {r} t
select {x}, {y} as {n} from {r} t
select {a}, {b} from {r} t
select {x} as {n}, * from {r} t
select {x} as {n}, t.* from {r} t
select *, {x} as {n} from {r} t
select *, {x} from {r} t
select *, * from {r} t
select max({x}) as {n}, {y} as {m} from {r} t group by 2
select distinct on ({a}) {x} as {n} from {r} t
select * exclude ({a}) from {r} t
select * exclude (t.{a}) from {r} t
select * exclude ({a}), {x} as {n} from {r} t
select * replace ({x} as {a}) from {r} t
select * replace ({b} as {a}, {a} as {b}) from {r} t
select * rename ({a} as {n}) from {r} t
select * rename ({a} as {b}, {b} as {a}) from {r} t
select * exclude ({a}) rename ({b} as {a}) from {r} t
select * like '%{a_text}%' from {r} t
select * like '%{a_text}%' as {n} from {r} t
select columns('{a_text}') from {r} t
select columns('{a_text}') as {n} from {r} t
select columns('(.*)') as "p_\\1" from {r} t
select columns(*) as "\\0_1" from {r} t
select columns(['{a_text}']) from {r} t
select columns(e -> e <> '{a_text}') from {r} t
select max(columns(*)) from {r} t
select lower(columns(*)::text) as {n} from {r} t
select coalesce(columns(*)::text, {x}::text) from {r} t
select coalesce({x}::text, columns(*)::text) from {r} t
select {a}.* from {r} t
select ({a}).* from {r} t
select (t).* from {r} t
select unnest(t) from {r} t
select unnest({a}) from {r} t
select unnest({a}) as {n} from {r} t
select unnest({{'{n}': {x}, '{m}': {y}}}), 'k' as {n} from {r} t
select unnest([t], recursive := true) from {r} t
from {r} t
from {r} t select {x} as {n}
table {r}
select * from {r} t({n})
select * from {r} t({n}, {m})
select * from {r} t({b}, {a})
with w as (select * from {r} t) select {x} as {n} from w t
with w({n}) as (select * from {r} t) select * from w
with w({n}, {m}) as (select * from {r} t) select * from w
with people as (select * from {r} t) select * from people
with recursive w({n}, {m}, i) as (select {a}, {b}, 0 from {r} t union all select {m}, {n}, i + 1 from w where i < 1) select * from w
with recursive w as (select *, 0 as i from {r} t union all select * replace ({b} as {a}, i + 1 as i) from w where i < 1) select * from w
with recursive w as (select 'k' as {n}, 0 as i union all select {x}::text, i + 1 from w, {r} t where i < 1) select * from w
select * from {r} t, {s} u
select * from {s} u, {r} t
select u.*, t.* from {r} t cross join {s} u
select {x} as {n} from {r} t, {s} u
select {x} as {n} from {s} u left join {r} t on true
select * from {r} t left join {s} u using ({a})
select * from {s} u left join {r} t using ({a})
select * from {s} u right join {r} t using ({a})
select * from {s} u full join {r} t using ({a})
select {a} from {s} u full join {r} t using ({a})
select u.{a} from {s} u full join {r} t using ({a})
select u.* from {s} u full join {r} t using ({a})
select j.* from {s} u full join {r} t using ({a}) as j
select * from {s} u natural full join {r} t
select * from {s} u natural right join {r} t
select * from {r} t natural left join {s} u
select {a} from {s} u natural full join {r} t
select * from {s} u positional join {r} t
select * from {r} t semi join {s} u on true
select * from ({s} u cross join {r} t) j
select j.{a} from ({s} u cross join {r} t) j
select * from ({s} u cross join {r} t) j({n}, {m})
select * exclude (u.{c}) from {s} u, {r} t
select * exclude ({c}) from {s} u, {r} t
select * replace ('k' as {c}) from {s} u, {r} t
select * rename (t.{a} as {n}) from {s} u, {r} t
select u.* from {r} t, lateral (select {x} as {n}) u
select u.* from {r} t, lateral (select t.*) u
select u.* from {r} t, lateral (select {a} from {s} v) u
select u.* from {r} t, lateral (values ({x}, {y})) u
select u.* from {r} t, unnest(array[{x}]) u({n})
select * from {r} t, unnest(array[{x}]) u
select u.* from {r} t, json_each(to_json(t)) u
select u.* from {r} t, json_to_record(to_json(t)) u({a} text)
select * from {r} t union all select * from {s} u
select * from {s} u union all select * from {r} t
select {c} from {s} u union select {x} from {r} t
select 'k' as {n}, 'k' as {m} union all select * from {r} t
select *, 'k' as {n} from {r} t union all select 'k', * from {r} t
select * from {r} t union all select * replace ({b} as {a}) from {r} t
select * from {r} t union all select * from {r} t({b}, {a})
select t.*, u.* from {r} t, {r} u union all select u.*, t.* from {r} t, {r} u
select * from {s} u union all by name select * from {r} t
select * from {r} t union all by name select {c} as {n} from {s} u
select * from {s} u union all by name select {x} as {n} from {r} t
select * from {r} t except select * from {s} u
unpivot (select * from {r} t) on {a}, {b}
unpivot (select * from {r} t) on columns(*) into name {n} value {m}
unpivot (select * from {r} t) on {a} into name {n} value {m}
select * from {r} t unpivot ({n} for {m} in ({a}, {b}))
pivot (select *, 'z' as p from {r} t) on p in ('z') using max({a})
summarize select * from {r} t
""".strip().splitlines()  # noqa: E501

# Each fills `{target}`, which has one row and three text columns. `{k}` and `{j}` are two of those columns.
SCRIPTS = """
insert into {target} select * from {r} t
insert into {target} select {x}, {y}, 'k' from {r} t
insert into {target} select 'k', * from {r} t
insert into {target} ({k}) select {x} from {r} t
insert into {target} ({k}, {j}) select {x}, {y} from {r} t
insert into {target} ({k}, {j}) select * from {r} t
insert into {target} (note, email, id) select * from {r} t
insert into {target} by name select * from {r} t
insert into {target} by name select {x} as {k} from {r} t
insert into {target} values ('k', (select max({x}) from {r} t), 'k')
insert into {target} set {k} = (select max({x}) from {r} t)
with w as (select * from {r} t) insert into {target} ({k}) select {x} from w t
update {target} set {k} = {x} from {r} t
update {target} o set {k} = {x}, {j} = o.{k} from {r} t
update {target} o, {r} t set o.{k} = {x}, o.{j} = o.{k}
update {target} set {k} = (select max({x}) from {r} t)
update {target} set ({k}, {j}) = (select {x}, {y} from {r} t limit 1)
update {target} set ({k}, {j}) = (select * from {r} t limit 1)
update {target} set ({k}, {j}) = ({x}, {y}) from {r} t
update {target} set ({k}, {j}) = row(t.*) from {r} t
merge into {target} o using {r} t on true when matched then update set {k} = {x}
merge into {target} o using {r} t on true when matched then update set *
merge into {target} o using {r} t on true when matched then update
merge into {target} o using {r} t on true when matched then update by name
merge into {target} o using {r} t on false when not matched then insert
merge into {target} o using {r} t on false when not matched then insert *
merge into {target} o using {r} t on false when not matched then insert by name
merge into {target} o using {r} t on false when not matched then insert ({k}) values ({x})
merge into {target} o using {r} t on false when not matched then insert values ({x}, {y}, 'k')
insert into {target} ({k}) select {x} from {r} t; update {target} set {j} = {k}
insert into {target} select * from {r} t; update {target} set {j} = {k}
insert into {target} select * from {r} t; insert into {target} ({j}) select {k} from {target}
insert into {target} ({k}) select {x} from {r} t; insert into {target} select note, id, email from {target}
insert into {target} ({k}) select {x} from {r} t; update {target} o set {j} = o::text
insert into {target} ({k}) select {x} from {r} t; alter table {target} drop {j}; alter table {target} rename {k} to {j}
create temporary table work as select * from {r} t; insert into {target} ({k}) select {x} from work t
create temporary table work as select * from {r} t; insert into {target} select * from work
create temporary table work({n}) as select * from {r} t; insert into {target} ({k}) select {n} from work
create temporary table work (like {r}); insert into work select * from {r}; update {target} set {k} = {x} from work t
create temporary table work like {r}; insert into work select * from {r}; insert into {target} select * from work
create temporary table work (p text, q text); insert into work select * from {r} t; insert into {target} ({k}) select q from work
create temporary table work as from {r}; alter table work rename {a} to {n}; insert into {target} ({k}) select {n} from work
create temporary table work as select * from {r} t; update work set {a} = {b}; insert into {target} ({k}) select {a} from work
create temporary table work as select * from {r} t; alter table work alter {a} type text using {b}; insert into {target} ({k}) select {a} from work
create temporary table work as select * from {s} u; insert into work select * from {r} t; insert into {target} ({k}) select {c} from work
create temporary table work as select * from {s} u; insert into work by name select * from {r} t; insert into {target} ({k}) select {c} from work
insert into {target} ({k}) select {x} from {r} t; alter table {target} alter {j} type text using {k}
set variable v = (select max({x}) from {r} t); update {target} set {k} = getvariable('v')
select max({x}) into @v from {r} t; update {target} set {k} = @v
create temporary table work (p text, q text generated always as (p) stored); insert into work (p) select {x} from {r} t; insert into {target} ({k}) select q from work
create temporary table work (p text, q text as (p)); insert into work (p) select {x} from {r} t; insert into {target} ({k}) select q from work
create temporary table work (p text, q text default (p)); insert into work (p) select {x} from {r} t; insert into {target} ({k}) select q from work
create temporary table work as select * from {r} t; alter table work add z text generated always as ({a}) stored; insert into {target} ({k}) select z from work
create temporary table work as select * from {r} t; alter table work rename {a} to z; insert into {target} ({k}) select z from work
create temporary table work as select * from {r} t; alter table work change {a} z text; insert into {target} ({k}) select z from work
create temporary table work as select * from {r} t; alter table work add z text first; insert into {target} select * from work
create temporary table work as select * from {r} t; alter table work drop {a}; insert into {target} ({k}, {j}) select * from work
create temporary table work as select * from {s} u; insert into work ({c}) select {x} from {r} t; insert into {target} ({k}) select o::text from work o
create temporary table work as select * from {s} u; insert into work ({c}) select {x} from {r} t; insert into {target} select * from work
create temporary table work (i int primary key, p text, q text); insert into work values (1, '', ''); insert into work (i, p) select 1, max({x}) from {r} t on conflict (i) do update set q = excluded.p; insert into {target} ({k}) select q from work
create temporary table work (i int primary key, p text, q text); insert into work values (1, '', ''); insert into work (i, p) select 1, {x} from {r} t on duplicate key update q = values(p); insert into {target} ({k}) select q from work
""".strip().splitlines()  # noqa: E501
