// Package upgradetest checks this release against the last one, d7a5376: on what that stored, and beside its nodes.
package upgradetest
