title: Releases
about: >-
  These come from comparing a change with what is on prod. `reconcile plan` reports most of them, and `reconcile apply`
  checks the errors again before it publishes.
codes:
  broken-column:
    means: An object uses a column that this release removes or renames, or that its table never had.
    example:
      - live: &paid_and_revenue |
          kind: SqlTask
          name: paid
          target: marts.paid
          sql: select 1 as id, 20 as amount
          ---
          kind: SqlTask
          name: revenue
          target: marts.revenue
          sql: select sum(amount) as revenue from marts.paid
      - edit: |
          - sql: select 1 as id, 20 as amount
          + sql: select 1 as id, 20 as total
      - run: reconcile plan --worktree
    fix: Keep the column, or change its readers in the same release.
    fixed:
      - edit: |
          - sql: select sum(amount) as revenue from marts.paid
          + sql: select sum(total) as revenue from marts.paid
    see: concepts/planning.md#impact

  still-in-use:
    means: This release deletes or renames something that another object still needs, such as a table or a Variable.
    example:
      - live: *paid_and_revenue
      - edit: |
          - target: marts.paid
          + target: marts.paid_orders
      - run: reconcile plan --worktree
    fix: Keep it, or change or delete the objects that need it in the same release.
    fixed:
      - edit: |
          - sql: select sum(amount) as revenue from marts.paid
          + sql: select sum(amount) as revenue from marts.paid_orders
    see: concepts/planning.md#what-comes-along

  missing-dependency:
    means: >-
      An object cannot go live without another change, and that change is not in the release. In `apply`, the other
      change failed or is unapproved, so this one is `cancelled`.
    example:
      - edit: |
          + {kind: SqlTask, name: paid, target: marts.paid, sql: select 20 as amount}
          + ---
          + {kind: SqlTask, name: revenue, target: marts.revenue, sql: select amount from marts.paid}
      - run: reconcile plan --worktree revenue --scope selected
    fix: Select the other object too, or let the scope bring it along. After a cancelled publish, fix the other object.
    fixed:
      - run: reconcile plan --worktree revenue --scope required
    see: concepts/planning.md#what-comes-along

  stale-upstream:
    means: >-
      A task in this release reads a table whose own change stays behind, so the task will run on that table's old
      logic. This is a warning.
    example:
      - live: *paid_and_revenue
      - edit: |
          - sql: select 1 as id, 20 as amount
          + sql: select 1 as id, 25 as amount
      - edit: |
          - sql: select sum(amount) as revenue from marts.paid
          + sql: select max(amount) as revenue from marts.paid
      - run: reconcile plan --worktree revenue --scope required
    fix: If the two belong together, release both.
    fixed:
      - run: reconcile plan --worktree revenue --scope all
    see: concepts/planning.md#what-comes-along

  data-loss:
    means: >-
      A change would lose values that no run can compute again. In a plan, it drops or narrows a column of a table
      that keeps its rows, or it makes a run replace rows that were kept so far. In `apply`, restating a table would
      lose partitions, keys or rows.
    example:
      - live: &customers |
          kind: Table
          name: customers
          table: raw.customers
          columns: [{name: id, type: int}, {name: fax, type: text}]
      - edit: |
          - columns: [{name: id, type: int}, {name: fax, type: text}]
          + columns: [{name: id, type: int}]
      - run: reconcile plan --worktree
    fix: >-
      If the column is only renamed, give the new one `renamed_from`. If you mean to lose the values, list the column
      under `allow_data_loss`. To let a restatement lose rows, list all of the table's columns there, and release that.
    fixed:
      - edit: |
          - columns: [{name: id, type: int}]
          + columns: [{name: id, type: int}]
          + allow_data_loss: [fax]
    see: reference/definitions.md#renames-and-lost-data

  likely-rename:
    means: >-
      One object is deleted and a very similar one is new. If that is meant as a rename, the new object would start
      without the old one's rows and history. This is a warning.
    example:
      - live: *customers
      - edit: |
          - name: customers
          - table: raw.customers
          + name: clients
          + table: raw.clients
      - run: reconcile plan --worktree
    fix: If it is a rename, add `renamed_from`.
    fixed:
      - edit: |
          - name: clients
          + name: clients
          + renamed_from: customers
    see: reference/definitions.md#renames-and-lost-data

  protected:
    means: "This release deletes an object whose live version has `protect: true`, or it deletes reconcile.yaml."
    example:
      - live: |
          {kind: SqlTask, name: audit, protect: true, target: marts.audit, sql: select 1 as id}
          ---
          {kind: SqlTask, name: other, target: marts.other, sql: select 2 as id}
      - edit: |
          - {kind: SqlTask, name: audit, protect: true, target: marts.audit, sql: select 1 as id}
      - run: reconcile plan --worktree
    fix: Restore the object. To delete it, publish it without `protect` first, and delete it in a later release.
    fixed:
      - edit: |
          + {kind: SqlTask, name: audit, target: marts.audit, sql: select 1 as id}
    see: reference/definitions.md#identity

  too-many-deletes:
    means: >-
      This release deletes more objects than `max_deletes` allows, which is 20 by default, or it deletes every table
      and task.
    example:
      - live: |
          {kind: SqlTask, name: daily, target: marts.daily, sql: select 1 as id}
          ---
          {kind: SqlTask, name: weekly, target: marts.weekly, sql: select 7 as id}
      - edit: |
          - {kind: SqlTask, name: daily, target: marts.daily, sql: select 1 as id}
          - ---
          - {kind: SqlTask, name: weekly, target: marts.weekly, sql: select 7 as id}
      - run: reconcile plan --worktree
    fix: >-
      Restore what you did not mean to delete. Otherwise delete fewer at a time, or raise `max_deletes` in
      reconcile.yaml. To delete everything, keep one object for a release of its own.
    fixed:
      - edit: |
          + {kind: SqlTask, name: daily, target: marts.daily, sql: select 1 as id}
    see: reference/definitions.md#renames-and-lost-data

  history-undecided:
    means: >-
      A change of logic reaches a table that accumulates rows, and its task does not say whether the old rows are
      computed again.
    example:
      - live: |
          kind: SqlTask
          name: daily
          target: marts.daily
          mode: merge
          key: id
          sql: select 1 as id, 20 as amount
      - edit: |
          - sql: select 1 as id, 20 as amount
          + sql: select 1 as id, 25 as amount
      - run: reconcile plan --worktree
    fix: "Give the task `restate`: `none`, `all`, `{days: N}` or `{from: DATE}`."
    fixed:
      - edit: |
          - key: id
          + key: id
          + restate: all
    see: concepts/builds.md#history

  cannot-restate:
    means: >-
      A task asks for its old rows to be computed again, and running its SQL again would not give the right rows.
    example:
      - live: |
          kind: SqlTask
          name: log
          target: marts.log
          mode: append
          restate: all
          sql: select now() as seen_at, 20 as amount
      - edit: |
          - sql: select now() as seen_at, 20 as amount
          + sql: select now() as seen_at, 25 as amount
      - run: reconcile plan --worktree
    fix: Keep the old rows as they are, or make the SQL choose its rows by the business date.
    fixed:
      - edit: |
          - restate: all
          + restate: none
    see: concepts/builds.md#what-cannot-be-restated

  quota:
    means: This release would take the repo or a project past its quota of processing units.
    example:
      - edit: |
          + {kind: Project, name: default, quota: 1}
          + ---
          + {kind: SqlTask, name: a, target: marts.a, schedule: "@daily", sql: select 1 as id}
          + ---
          + {kind: SqlTask, name: b, target: marts.b, schedule: "@daily", sql: select 2 as id}
      - run: reconcile plan --worktree
    fix: Raise the quota, which the same release may do, or delete or unschedule another task.
    fixed:
      - edit: |
          - {kind: Project, name: default, quota: 1}
          + {kind: Project, name: default, quota: 2}
    see: how-to/controls.md#quota

  rule:
    means: >-
      A change breaks one of your Rules: it falls in a freeze, lacks something that is required, or does something that
      is forbidden. The Rule's `strength` says whether that is an error or a warning.
    example:
      - edit: |
          + {kind: Rule, name: owned, strength: block, require: [owner]}
          + ---
          + {kind: SqlTask, name: one, target: marts.one, sql: select 1 as id}
      - run: reconcile plan --worktree
    fix: >-
      Meet the Rule, or wait for the freeze to end. `reconcile propose --ask-exemption` asks someone who is exempt to
      approve the release.
    fixed:
      - edit: |
          - {kind: SqlTask, name: one, target: marts.one, sql: select 1 as id}
          + {kind: SqlTask, name: one, owner: ana, target: marts.one, sql: select 1 as id}
    see: how-to/controls.md#rules

  conflict:
    means: An object was changed on both dev and prod, as after a hotfix, or git cannot merge a branch into prod.
    example:
      - live: &only_task |
          {kind: SqlTask, name: daily, target: marts.daily, sql: select 1 as id}
      - run: git switch --create hotfix prod
      - edit: &daily_gives_2 |
          - {kind: SqlTask, name: daily, target: marts.daily, sql: select 1 as id}
          + {kind: SqlTask, name: daily, target: marts.daily, sql: select 2 as id}
      - run: |
          git commit -am Hotfix
          reconcile pr open hotfix
          git config user.email ben@example.com   # on the local forge, this is who you are
          reconcile pr approve 1
          reconcile pr merge 1
          git switch dev
      - edit: |
          - {kind: SqlTask, name: daily, target: marts.daily, sql: select 1 as id}
          + {kind: SqlTask, name: daily, target: marts.daily, sql: select 3 as id}
      - run: |
          git commit -am Rework
          reconcile plan
    fix: >-
      Choose a side. `--keep dev ID` on `plan` and `propose` releases dev's version, and `reconcile backport --keep prod
      ID` brings prod's to dev. Rebase a branch that git cannot merge.
    fixed:
      - run: reconcile plan --keep dev daily
    see: concepts/planning.md#the-pending-list

  merge-differs:
    means: >-
      A pull request merges the whole dev branch into prod, and git's merge would not give the pending versions. It
      would lose a revert, bring back what was rolled back, or release what was dismissed.
    example:
      - edit: |
          + {kind: SqlTask, name: draft, target: marts.draft, sql: select 1 as id}
          + ---
          + {kind: SqlTask, name: ready, target: marts.ready, sql: select 2 as id}
      - run: |
          git commit -am "Add two tasks"
          reconcile dismiss draft
          git add .reconcile
          git commit -m "Dismiss the draft"
          reconcile plan --head dev
    fix: Release with `reconcile propose`, which takes objects and not files.
    fixed:
      - run: reconcile propose --name ready
    see: how-to/releasing.md#propose

  approval:
    means: >-
      `reconcile plan --require-approval` found that the pull request has no review that `apply` would accept. The
      message says what is missing.
    example:
      - live: *only_task
      - edit: *daily_gives_2
      - run: |
          git commit -am Rework
          reconcile propose --name rework
          reconcile plan --pr 1 --require-approval
    fix: Have it approved by one of the people whom the plan names. They cannot be its author.
    fixed:
      - run: |
          git config user.email ben@example.com   # on the local forge, this is who you are
          reconcile pr approve 1
          reconcile plan --pr 1 --require-approval
    see: concepts/approval.md#the-six-conditions

  unapproved:
    means: >-
      `reconcile apply` found a version on prod that no valid review covers, such as a direct push. The version is not
      published, and the old one stays live.
    example:
      - live: *only_task
      - run: git switch prod
      - edit: *daily_gives_2
      - run: |
          git commit -am Hotfix
          reconcile apply
    fix: Revert the commit, or put the version up for review with `reconcile propose --adopt`.
    fixed:
      - run: |
          git revert --no-edit HEAD
          reconcile apply
    see: concepts/approval.md#what-is-unapproved

  unapproved-base:
    means: >-
      Prod's version of an object was never approved, and this release changes it further. Its reviewers would see only
      the second change.
    example:
      - live: *only_task
      - run: git switch prod
      - edit: *daily_gives_2
      - run: |
          git commit -am Hotfix
          git switch dev
          git merge prod
      - edit: |
          - {kind: SqlTask, name: daily, target: marts.daily, sql: select 2 as id}
          + {kind: SqlTask, name: daily, target: marts.daily, sql: select 3 as id}
      - run: reconcile plan --worktree
    fix: First have prod's version reviewed, or return prod to the approved version.
    fixed:
      - run: |
          reconcile propose --adopt
          git config user.email ben@example.com   # on the local forge, this is who you are
          reconcile pr approve 1
          reconcile pr merge 1
          reconcile plan --worktree
    see: concepts/approval.md#what-is-unapproved

  adoption-lapsed:
    means: >-
      A pull request from `reconcile propose --adopt` no longer adopts an object, because the object has changed on
      prod since, or because `.reconcile/adopted.yaml` cannot be read. This is a warning.
    example: While an adoption waits for its review, someone pushes to the same object on prod again.
    fix: Run `reconcile propose --adopt` again.
    see: concepts/approval.md#what-is-unapproved

  not-live:
    means: >-
      A change needs an object whose version on prod has not been published, because it is unapproved, has failed, or
      still waits for `apply`. This is a warning.
    example:
      - live: *only_task
      - edit: |
          + {kind: SqlTask, name: paid, target: marts.paid, sql: select 20 as amount}
      - release: true
      - edit: |
          + {kind: SqlTask, name: revenue, target: marts.revenue, sql: select amount from marts.paid}
      - run: reconcile plan --worktree
    fix: Run `reconcile apply`. If the object stays out, `reconcile history ID` says why.
    fixed:
      - run: |
          reconcile apply
          reconcile plan --worktree
    see: concepts/apply.md

  table-missing-in-prod:
    means: >-
      `reconcile check` found that a change uses a table which is not on prod yet or, with `--live`, is not in the
      production database. This is a warning.
    example:
      - edit: |
          + {kind: SqlTask, name: paid, target: marts.paid, sql: select 20 as amount}
      - run: git commit -am "Add paid orders"
      - edit: |
          + {kind: SqlTask, name: revenue, target: marts.revenue, sql: select amount from marts.paid}
      - run: reconcile check
    fix: Release the table's object first, or together with yours. If nothing defines the table, correct its name.
    fixed:
      - release: true
    see: concepts/planning.md#submission-checks

  table-schema-differs:
    means: >-
      `reconcile check` found that a change uses a table which has other columns on prod or, with `--live`, in the
      production database. This is a warning.
    example:
      - live: *customers
      - edit: |
          - columns: [{name: id, type: int}, {name: fax, type: text}]
          + columns: [{name: id, type: bigint}, {name: fax, type: text}]
      - run: git commit -am "Widen the id"
      - edit: |
          + {kind: SqlTask, name: ids, target: marts.ids, sql: select id from raw.customers}
      - run: reconcile check
    fix: Release the table's change first, or together with yours.
    fixed:
      - release: true
    see: concepts/planning.md#submission-checks

  breaks-view:
    means: >-
      `reconcile check --live` found a view that was made by hand in the production database, and that this change
      would break. This is a warning.
    example:
      - live: |
          kind: SqlTask
          name: paid
          target: marts.paid
          sql: select 1 as id, 20 as amount
      - sql: create view marts.report as select amount from marts.paid
      - edit: |
          - sql: select 1 as id, 20 as amount
          + sql: select 1 as id
      - run: reconcile check --live
    fix: Keep what the view uses, or change or drop the view first.
    fixed:
      - sql: drop view marts.report
    see: reference/databases.md#checking-against-production

  scans-too-much:
    means: >-
      `reconcile check --live` found that a query would scan more than the BigQuery Connection's
      `maximum_bytes_billed`, so BigQuery would refuse to run it.
    example: A task loses its filter on the partition column, and would scan 3 TB under a limit of 1 TB.
    fix: Make the query read fewer partitions or columns, or raise the limit.
    see: reference/databases.md#checking-against-production

  state-loss:
    means: >-
      A change to a continuous task, or to a table that it uses, cannot keep the state of its job, or may not. `apply`
      also says so if that state is not in the savepoint folder.
    example:
      - live: |
          kind: Connection
          name: cluster
          type: flink
          prod: {url: "http://localhost:8081", savepoints: /srv/savepoints}
          ---
          kind: Table
          name: orders
          connection: cluster
          table: shop.orders
          columns: [{name: region, type: string}, {name: amount, type: bigint}]
          options: {connector: datagen}
          ---
          kind: Table
          name: totals
          connection: cluster
          table: shop.totals
          columns: [{name: region, type: string}, {name: total, type: bigint}]
          primary_key: region
          options: {connector: print}
          ---
          kind: SqlTask
          name: revenue
          connection: cluster
          mode: continuous
          target: shop.totals
          sql: select region, sum(amount) as total from shop.orders group by region
      - edit: |
          - sql: select region, sum(amount) as total from shop.orders group by region
          + sql: select region, max(amount) as total from shop.orders group by region
      - run: reconcile plan --worktree
    fix: >-
      In the same change, give the task `reset_state: replay` to read its sources again from the start, which needs a
      target with a key, or `reset_state: now` to go on with empty state.
    fixed:
      - edit: |
          - mode: continuous
          + mode: continuous
          + reset_state: replay
    see: how-to/flink.md#reset-the-state
