# yaml-language-server: $schema=.reconcile/schema.json
version: 1

# Forge logins; on the local forge, git's user.email.
admins: __ADMINS__

# `admins`: one of them approves each release. `none`: no review, as nobody may approve their own work.
approval: __APPROVAL__
__BRANCHES__
forge: __FORGE__
paths: [definitions]
connection: warehouse
