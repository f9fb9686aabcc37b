# yaml-language-server: $schema=../.reconcile/schema.json
kind: Connection
name: warehouse
type: __TYPE__
__SETTINGS__
