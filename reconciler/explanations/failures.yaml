title: Failures
about: >-
  These say why a publish or a run failed. `reconcile apply`, `history` and `show` give them with a result's stages. The
  object keeps its old version and its old rows, unless the entry says otherwise.
codes:
  test-failed:
    means: A data test failed on the new rows, so the old rows stay. Up to five offending rows are shown.
    example:
      - live: &paid |
          kind: SqlTask
          name: paid
          target: marts.paid
          tests: [{unique: id}]
          sql: select 1 as id
      - edit: |
          - sql: select 1 as id
          + sql: select 1 as id union all select 1
      - release: true
      - run: reconcile apply
    fix: >-
      Correct the SQL or the test, and release that. If the data was at fault, correct it and run `reconcile apply` or
      `reconcile retry` again.
    fixed:
      - edit: |
          - sql: select 1 as id union all select 1
          + sql: select 1 as id union all select 2
      - release: true
    see: concepts/builds.md#tests-gate-the-release

  source-test-failed:
    means: A Table that the task reads fails one of its own tests, so nothing is built on it.
    example:
      - live: |
          {kind: Table, name: orders, table: raw.orders, columns: [{name: id, type: int}], tests: [{unique: id}]}
      - sql: insert into raw.orders values (1), (1)
      - edit: &reader |
          + {kind: SqlTask, name: total, target: marts.total, sql: select count(*) as orders from raw.orders}
      - release: true
      - run: reconcile apply
    fix: Correct the source's rows and try again, or release a change to its `tests`.
    fixed:
      - sql: update raw.orders set id = rowid
    see: how-to/sources.md#what-a-failing-source-stops

  stale-source:
    means: A Table that the task reads is older than its `fail_after`, so nothing is built on it.
    example:
      - live: |
          kind: Table
          name: orders
          table: raw.orders
          columns: [{name: loaded_at, type: timestamp}]
          freshness: {column: loaded_at, fail_after: 2d}
      - sql: insert into raw.orders values ('2020-01-01')
      - edit: *reader
      - release: true
      - run: reconcile apply
    fix: Load the source and try again, or release a change to its `freshness`.
    fixed:
      - sql: insert into raw.orders values (now())
    see: how-to/sources.md#what-a-failing-source-stops

  invalid-sql:
    means: The database rejects a task's query, or a test's. A plan cannot see this, since it opens no database.
    example:
      - live: *paid
      - edit: |
          - sql: select 1 as id
          + sql: select no_such_function(1) as id
      - release: true
      - run: reconcile apply
    fix: Correct the SQL, and release it. `reconcile build` and `reconcile check --live` find this before a review.
    fixed:
      - edit: |
          - sql: select no_such_function(1) as id
          + sql: select abs(1) as id
      - release: true
    see: how-to/developing.md

  database-error:
    means: The database refused a statement while it ran. The message has the database's own words.
    example:
      - live: *paid
      - edit: |
          - sql: select 1 as id
          + sql: select cast(code as int) as id from (values ('A1')) as codes (code)
      - release: true
      - run: reconcile apply
    fix: Remove the cause that the message names, in the SQL, the data or the login's privileges, and try again.
    fixed:
      - edit: |
          - sql: select cast(code as int) as id from (values ('A1')) as codes (code)
          + sql: select cast(code[2:] as int) as id from (values ('A1')) as codes (code)
      - release: true

  missing-table:
    means: A table that a definition relies on is not in the database, or the login may not see it.
    example:
      - live: *paid
      - edit: &external |
          + {kind: Table, name: shop, table: shop_orders, external: true, columns: [{name: total, type: int}]}
      - release: true
      - run: reconcile apply
    fix: Create the table, or correct its name. `reconcile apply --repair` restores a table that the repo owns.
    fixed:
      - sql: create table shop_orders (total int)

  missing-column:
    means: A key, an index, a mask or a step names a column that the table or the rows do not have.
    example: "A task has `primary_key: [id]` and `select *` from a table that nothing declares, and that table has no `id`."
    fix: Correct the name in the definition, or add the column to the query.

  table-differs:
    means: An external Table does not have the declared columns or types in the database.
    example:
      - live: *paid
      - sql: create table shop_orders (id int)
      - edit: *external
      - release: true
      - run: reconcile apply
    fix: Correct the definition, or ask the table's owner to change the table.
    fixed:
      - sql: alter table shop_orders add column total int
    see: reference/definitions.md#table

  constraint:
    means: Some rows break a primary key, a unique index, a NOT NULL or a foreign key.
    example:
      - live: |
          kind: Table
          name: orders
          table: raw.orders
          columns: [{name: id, type: int}]
      - sql: insert into raw.orders values (1), (1)
      - edit: |
          - table: raw.orders
          + table: raw.orders
          + primary_key: [id]
      - release: true
      - run: reconcile apply
    fix: Correct the rows, give a new column a `default`, or relax the definition.
    fixed:
      - sql: update raw.orders set id = rowid

  mixed-moments:
    means: >-
      A task with `lag` would have joined inputs that show different moments of one Stream, so it wrote nothing.
    example: >-
      A task joins a Stream's table with a sum that another task has computed from the same Stream. The Stream writes
      again, and you run only the first task by hand.
    fix: >-
      Leave the task to `reconcile serve`, and unpause the tasks upstream of it. To run it by hand, pause the Stream and
      give `--upstream`.
    see: how-to/real-time.md

  value-changed:
    means: A value would be rounded or cut on its way into a table. reconcile never does that silently.
    example:
      - live: |
          {kind: Table, name: prices, table: marts.prices, columns: [{name: price, type: int}]}
      - edit: |
          + {kind: SqlTask, name: fill, target: marts.prices, sql: select 0.49 as price}
      - release: true
      - run: reconcile apply
    fix: If you mean to round or cut the value, do so in the query. Otherwise release a wider type for the column.
    fixed:
      - edit: |
          - {kind: Table, name: prices, table: marts.prices, columns: [{name: price, type: int}]}
          + {kind: Table, name: prices, table: marts.prices, columns: [{name: price, type: "decimal(12, 2)"}]}
      - release: true
    see: how-to/running.md#what-a-run-does

  target-exists:
    means: >-
      A table or a folder that an object would own is there already, and taking it over would lose something.
    example:
      - live: *paid
      - sql: create table marts.report as select 1 as id
      - edit: |
          + {kind: SqlTask, name: report, target: marts.report, mode: view, sql: select id from marts.paid}
      - release: true
      - run: reconcile apply
    fix: Make the definition match what is there, choose another name, or move it out of the way by hand.
    fixed:
      - sql: alter table marts.report rename to old_report

  bad-data-file:
    means: A Table's `data_file` cannot be read, or one of its values does not fit its column.
    example:
      - live: *paid
      - file: definitions/rates.csv
        edit: |
          + rate
          + high
      - edit: |
          + {kind: Table, name: rates, table: raw.rates, data_file: rates.csv, columns: [{name: rate, type: int}]}
      - release: true
      - run: reconcile apply
    fix: Correct the line that the message names, or give the Table a `format` that says how to read it.
    fixed:
      - file: definitions/rates.csv
        edit: |
          - high
          + 20
      - release: true
    see: reference/file-stores.md#csv-as-people-save-it

  bad-row:
    means: A Pipeline or an Export met a row that would not arrive unchanged, or that its column cannot hold.
    example: Line 14 of a CSV file has `Portugal` in a column of type `varchar(2)`.
    fix: Correct the row, or convert it in a `derive` step. `max_errors` lets a Pipeline leave such rows out.
    see: how-to/pipelines.md#types-and-bad-rows

  empty-input:
    means: An input of a Pipeline or an Export has no rows, and the run would replace rows with nothing.
    example: A supplier's nightly file arrives with only its header.
    fix: "Find out why the input is empty. If no rows is a valid result, set `allow_empty: true`."
    see: how-to/pipelines.md#outputs

  unsupported-type:
    means: A column has a type that its destination lacks, or that reconcile cannot carry unchanged.
    example: A Pipeline copies an array column from PostgreSQL to MySQL.
    fix: Cast the column in a `derive` step, or leave it out with `select`.
    see: how-to/pipelines.md#types-and-bad-rows

  missing-file:
    means: A file or a folder is not in the store, or a script's file is not in this clone.
    example: A Pipeline reads `orders/${day}.csv`, and that day's file has not arrived.
    fix: Check the path and the Connection's `base`, or wait for the file. For a script's file, run `git fetch`.
    see: reference/file-stores.md#paths

  bad-path:
    means: A path would leave its store's `base`, or does not name a file.
    example: A parameter in a Pipeline's `path` has the value `../payroll`.
    fix: Keep the path within `base`, with no `..`, leading `/` or symbolic link.
    see: reference/file-stores.md#paths

  bad-format:
    means: A file's format cannot be told from its name, or the options of its `format` do not fit it.
    example: A Pipeline reads `orders.dat`, and neither the step nor the Connection has a `format`.
    fix: "Give the step a `format`, such as `{type: csv}`, or correct the option that the message names."
    see: reference/file-stores.md#formats

  store-error:
    means: A file store refused a request, or did not answer.
    example: The login of an S3 Connection may read its bucket, and may not write to it.
    fix: Check that the store is up and has room, and check the Connection's settings and rights.
    see: reference/file-stores.md

  connection:
    means: A Connection could not be opened. A setting is missing or wrong, or the server does not answer.
    example: The database is restarting when a run begins.
    fix: Run `reconcile doctor` on that host, which tries each Connection. `serve` tries a due run again by itself.
    see: reference/databases.md

  missing-secret:
    means: A setting comes from an environment variable or a file that this host lacks.
    example: "A Connection has `password: {env: DATABASE_PASSWORD}`, and the apply job does not set that variable."
    fix: Give the secret to the job or the host that runs the command.
    see: how-to/ci.md#2-choose-where-apply-runs

  missing-engine:
    means: The driver for a Connection's type is not installed, or reconcile has no engine that can do this with it.
    example: A repo has a PostgreSQL Connection, and reconcile was installed with no extras.
    fix: Install the extra that the message names.
    see: how-to/install.md#extras

  no-login:
    means: A sandbox, a query or a unit test needs a Connection's `dev` login, and there is none that it can use.
    example: You run `reconcile build` on a PostgreSQL Connection that has only `prod` settings.
    fix: Add `dev` settings to the Connection in your working tree.
    see: how-to/developing.md#the-login

  locked:
    means: Another session held a lock on the table for as long as reconcile would wait.
    example: A report keeps a transaction open for ten minutes on a table that the release alters.
    fix: Let that transaction end, or end it, and run `reconcile apply` again.
    see: reference/databases.md#readers-and-locks

  timeout:
    means: A run took longer than its schedule's `timeout`, and was stopped.
    example: "A task with `timeout: 10m` reads a table that has grown tenfold."
    fix: Make the task quicker, or raise its `timeout`.
    see: reference/schedules.md

  cancelled:
    means: A copy was stopped before it finished. Its output is as it was.
    example: Someone presses Ctrl-C while a Pipeline runs.
    fix: Run it again.

  script-failed:
    means: A ScriptTask could not start, or exited with a status other than 0. What it did until then is not undone.
    example: A command uses `$RATES_TOKEN`, which the task does not list under `env`.
    fix: Read its log with `reconcile runs --log ID`, correct the cause, and run `reconcile retry`.
    see: reference/definitions.md#scripttask

  invalid-output:
    means: A task's output cannot be stored. It is more than one value, is too large, or holds a secret.
    example: An output's query is `select id from raw.orders`, which gives many rows.
    fix: Make the output one small value, as with `max(id)`. Pass anything larger through a table.
    see: reference/parameters.md#outputs

  not-a-task:
    means: An object that was asked to run is not a task, or is not live in that environment.
    example: An Airflow DAG from an old manifest starts a task that a release has since deleted.
    fix: Check the id. On Airflow, run `reconcile airflow sync`.
    see: how-to/running.md

  outdated:
    means: A run would write with an older definition than the one that its table was last published with.
    example: An `apply` is killed after it switches a table, and before it records that in the ledger. Then the task runs.
    fix: Run `reconcile apply`, which finishes the release.
    see: concepts/builds.md#schedulers-kills-and-long-builds

  being-built:
    means: Another `reconcile apply` is building this version, so this one left it alone.
    example: A hotfix is applied while an earlier release is still building a large table.
    fix: Nothing has to be done. The other `apply` publishes the version when its build ends.
    see: concepts/builds.md#schedulers-kills-and-long-builds

  rows-changed:
    means: A table was written to while its new rows were being built, so switching to them would lose that write.
    example: Another program keeps inserting into a table while a release builds it again.
    fix: Pause the other writer, and run `reconcile apply` again.
    see: concepts/builds.md#schedulers-kills-and-long-builds

  rows-displaced:
    means: >-
      A change replaced a table on MySQL or a warehouse, and someone else wrote to that table in the last moment before.
      The change is made, and the new table lacks that write. The old table is kept, and the message names it. If the check
      for such a write could not be made, the message says that instead.
    example: Another program inserts rows just as a release switches the table.
    fix: >-
      Make that write again, or copy its rows from the kept table, and run `reconcile apply` again to record the release.
      Pause other writers during such a release.
    see: reference/warehouses.md

  half-published:
    means: >-
      MySQL or a warehouse refused a statement in the middle of a change, and cannot undo the statements before it. The
      rest of the change is saved in a journal.
    example: A foreign key that was added by hand stops the second of two `ALTER TABLE` statements.
    fix: >-
      Remove the cause and run `reconcile apply` again, which finishes the change. If the statement can never succeed,
      run the SQL in the message, which gives up the rest, and apply again.
    see: reference/databases.md#mysql-and-mariadb

  unsupported-change:
    means: The engine cannot make this change to the table without losing something, so nothing was changed.
    example: A release changes the partitioning of a BigQuery table that has row access policies.
    fix: Follow the message. Usually you remove what would be lost, apply, and add it again.
    see: reference/warehouses.md

  unsupported-catalog:
    means: A Connection writes to a catalog or a server that reconcile can only read, or grants in one that takes no grants.
    example: A task's target is in a Hive catalog of Trino, or on ClickHouse Cloud.
    fix: Follow the message. On Trino, write to an Iceberg catalog whose metastore holds views.
    see: reference/warehouses.md

  dependent-view:
    means: On PostgreSQL, a view that was made by hand would stop working after this change.
    example: A release drops a column that an analyst's view selects.
    fix: Change or drop the view, and run `reconcile apply` again. `reconcile check --live` finds this before a review.
    see: reference/databases.md#checking-against-production

  needs-session:
    means: >-
      Behind a pooler such as PgBouncer, a statement that cannot run in a transaction cannot rely on the Connection's
      `default_schema`.
    example: A task in mode `script` runs `VACUUM orders`.
    fix: Write each table with its schema, as in `VACUUM shop.orders`.
    see: reference/databases.md#behind-pgbouncer

  unknown-privilege:
    means: A key under `privileges` is not a privilege that the database has.
    example: "A table has `privileges: {read: [bi_reader]}`."
    fix: Use one of those that the message lists, such as `select`.
    see: reference/definitions.md#table

  time-zone:
    means: The database cannot run SQL in the `timezone` of reconcile.yaml.
    example: The repo's zone is `Europe/Berlin`, and the MySQL server has no time zone tables.
    fix: Load the server's time zone tables, or make that zone the server's default.
    see: how-to/running.md#time-zones

  newer-format:
    means: A newer version of reconcile has written to this database, and this version cannot read what it stored.
    example: CI was upgraded, and the host that runs `serve` was not.
    fix: Upgrade reconcile on this host.
    see: reference/compatibility.md#stored-formats

  prod-write:
    means: A run with `--env dev` would write to a table or a file of prod, so it was refused.
    example: A Connection's `dev` and `prod` settings name the same database, and dev has no `schema_map`.
    fix: Give dev a database of its own, or a `schema_map`.
    see: reference/parameters.md#in-dev

  prod-busy:
    means: A sandbox command gave up prod's DuckDB file to runs three times, and so could not finish its query.
    example: A slow `reconcile query` starts while a backfill is running.
    fix: Try again when fewer runs are due, or make the query quicker.
    see: how-to/developing.md#where-a-sandbox-is

  sandbox-taken:
    means: Another person has a sandbox of this name.
    example: The addresses `ana@example.com` and `ana@example.org` both give the name `ana`.
    fix: Choose another name with `--sandbox NAME`.
    see: how-to/developing.md#where-a-sandbox-is

  schema-taken:
    means: A schema that your sandbox needs is there already, and the sandbox did not create it.
    example: Someone has made a schema `sandbox_ana` by hand.
    fix: Choose another name with `--sandbox NAME`, or rename that schema.
    see: how-to/developing.md#where-a-sandbox-is

  unfit-source:
    means: A Stream's source lacks a setting, a privilege or a key that is needed to follow its changes.
    example: The PostgreSQL server has `wal_level = replica`.
    fix: Make the change that the message names, and run `reconcile apply` again.
    see: how-to/streams.md#what-the-source-needs

  schema-changed:
    means: A Stream has stopped, because a source table's column was dropped, renamed or retyped, or its key changed.
    example: The shop's developers rename a column of `orders`.
    fix: Undo the change in the source, or raise the Stream's `snapshot` by one and release that.
    see: how-to/streams.md#when-it-stops

  overtaken:
    means: A publish or another process changed a Stream's tables while this process was writing to them.
    example: Two hosts run `reconcile serve` for the same repo.
    fix: After a publish, nothing has to be done. Otherwise, run `serve` on one host only.
    see: how-to/streams.md

  job-failed:
    means: >-
      The new version of a continuous task was submitted, and failed before its first checkpoint. The old version was
      started again from the savepoint with which it had been stopped.
    example: The new SQL casts a column to a number, and meets a row in which it is none.
    fix: The message has Flink's reason. Release a corrected version, or `reconcile rollback` the release.
