// Package costtest counts what caches cost, in bytes, round trips and loads, with large values, slow links, skewed
// keys and many nodes. Run with -v, its tests print the figures in the docs.
//
// They are left out under the race detector, which slows the nodes enough to change what is counted.
package costtest
