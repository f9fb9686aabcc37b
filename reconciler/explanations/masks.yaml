title: Masks and exports
about: These keep the values of masked columns from leaving, and say when a release changes what may be seen.
codes:
  masked-value:
    means: >-
      The values of a masked column would leave without their mask: in a task's `outputs`, in a file that a Pipeline
      or a script writes, through a function that a script creates, or in the `loads` of an Export. An Export also
      fails with it on rows that were written under a mask which its clone has not fetched.
    example:
      - live: &customers |
          kind: Table
          name: customers
          table: raw.customers
          columns: [{name: id, type: int}, {name: email, type: text, mask: digest}]
      - edit: |
          + kind: SqlTask
          + name: ids
          + target: marts.ids
          + sql: select id from raw.customers
          + outputs: {newest: {sql: select max(email) from raw.customers}}
      - run: reconcile plan --worktree
    fix: Leave the column out, deliver it with an Export, or have the project that masked it approve `unmasked`.
    fixed:
      - edit: |
          - outputs: {newest: {sql: select max(email) from raw.customers}}
          + outputs: {newest: {sql: select max(id) from raw.customers}}
    see: how-to/masking.md#marks-follow-lineage

  untraced-mask:
    means: >-
      A masked column may reach an exported table through a script, or through SQL that cannot be analysed, so
      reconcile cannot tell which columns to mask.
    example:
      - edit: |
          + {kind: Table, name: customers, table: raw.customers, columns: [{name: email, type: text, mask: digest}]}
          + ---
          + {kind: Table, name: leads, table: raw.leads, columns: [{name: contact, type: text}]}
          + ---
          + {kind: ScriptTask, name: fill, command: ./fill, reads: [raw.customers], writes: [raw.leads]}
          + ---
          + {kind: Dataset, name: leads_set, entities: [{name: leads, table: raw.leads}]}
          + ---
          + {kind: Export, name: feed, dataset: leads_set, target: warehouse, path: partner}
      - run: reconcile plan --worktree
    fix: >-
      Name the columns in that step, list all of its `reads`, or set `mask` on each column of the table. The guide to
      masks has each cause.
    fixed:
      - edit: |
          - {kind: Table, name: leads, table: raw.leads, columns: [{name: contact, type: text}]}
          + {kind: Table, name: leads, table: raw.leads, columns: [{name: contact, type: text, mask: digest}]}
    see: how-to/masking.md#marks-follow-lineage

  unmasked:
    means: >-
      A column that comes from a masked one says `mask: unmasked`, so it will be exported as it is. This is a warning,
      and the project that set the mask must approve the release.
    example:
      - live: *customers
      - edit: |
          + kind: SqlTask
          + name: domains
          + target: marts.domains
          + sql: select split_part(email, '@', 2) as domain from raw.customers
          + columns: [{name: domain, mask: unmasked}]
      - run: reconcile plan --worktree
    fix: If that is meant, get the approval. Otherwise remove `unmasked`.
    fixed:
      - edit: |
          - columns: [{name: domain, mask: unmasked}]
    see: how-to/masking.md#lifting-a-mask

  weaker-mask:
    means: >-
      A column gets a masking rule that may show more than the rule of the column that it comes from. This is a
      warning, and the project that set the first mask must approve the release.
    example:
      - live: *customers
      - edit: |
          + {kind: Project, name: marketing}
          + ---
          + kind: SqlTask
          + name: contacts
          + project: marketing
          + target: marts.contacts
          + sql: select email from raw.customers
          + columns: [{name: email, mask: characters}]
      - run: reconcile plan --worktree
    fix: If that is meant, get the approval. Otherwise keep the first rule.
    fixed:
      - edit: |
          - columns: [{name: email, mask: characters}]
    see: how-to/masking.md#lifting-a-mask

  retained-mask:
    means: >-
      A column no longer comes from a masked one, but its table may still hold the old values, so the column stays
      masked. This is a warning.
    example:
      - live: |
          kind: Table
          name: customers
          table: raw.customers
          columns: [{name: region, type: text}, {name: email, type: text, mask: digest}]
          ---
          kind: SqlTask
          name: contacts
          target: marts.contacts
          mode: append
          restate: none
          sql: select email as contact from raw.customers
      - edit: |
          - sql: select email as contact from raw.customers
          + sql: select region as contact from raw.customers
      - run: reconcile plan --worktree
    fix: >-
      Nothing has to be done. To end the mask, rebuild the table in full, or have the project that set the mask approve
      `unmasked`, which lets the old values out too.
    fixed:
      - edit: |
          - restate: none
          + restate: none
          + columns: [{name: contact, mask: unmasked}]
    see: how-to/masking.md#marks-stay-with-the-rows

  unmanaged-entity:
    means: >-
      An Export reads a table that the repo does not make, so its runs put load on someone else's database. This is a
      warning.
    example:
      - edit: |
          + kind: Dataset
          + name: shop
          + entities: [{name: orders, table: shop.orders}]
          + ---
          + {kind: Export, name: feed, dataset: shop, target: warehouse, path: partner}
      - run: reconcile plan --worktree
    fix: Make sure that the source can take the load, or bring the table in with a Pipeline and export the copy.
    fixed:
      - edit: |
          - entities: [{name: orders, table: shop.orders}]
          + entities: [{name: orders, table: raw.orders}]
          + ---
          + {kind: Pipeline, name: copy, steps: [{input: {table: shop.orders}}, {output: {table: raw.orders}}]}
    see: how-to/exports.md#which-rows

  mask-key:
    means: An Export was refused, because its masked values would not match those of its other deliveries.
    example: An Export that ran on one host is run on another, and neither has `RECONCILE_MASK_KEY`.
    fix: >-
      Set `RECONCILE_MASK_KEY` to the same key wherever exports run. To change the key on purpose, release the new
      key's id as the Export's `mask_key_id`.
    see: how-to/masking.md#the-key

  same-database:
    means: >-
      Two Connections lead to the same database without saying so. A task could use a table through the second one, and
      so get past its masks and grants.
    example: The Connections `warehouse` and `reporting` take their URLs from two secrets, and both name one database.
    fix: "Add `same_database_as: warehouse` to the second Connection."
    see: how-to/masking.md#two-connections-to-one-database

  hidden-values:
    means: >-
      A change would copy the rows of a warehouse table that has a masking policy, a policy tag or a row filter. If it
      hides values from reconcile's login, the copy would store the hidden form for good.
    example: A release restates a Snowflake table that has a masking policy on its `email` column.
    fix: "If the policies show the login every row and value, give the Connection `sees_through_policies: true`."
    see: reference/warehouses.md

  missing-load:
    means: An Export lists a load that its table does not hold.
    example: 'An Export with `loads: ["${bizdate}"]` runs before the task that loads that day.'
    fix: Load that value first, or correct `loads`.
    see: how-to/exports.md#which-rows

  too-many-loads:
    means: An Export would write a file or a folder for each of more than 10,000 loads.
    example: "An entity has `loads: all`, and its `load_column` is a timestamp that differs in every row."
    fix: "Choose a coarser `load_column`, or write one file with `merge: merged`."
    see: how-to/exports.md#to-a-store
