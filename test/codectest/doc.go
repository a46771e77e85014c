// Package codectest checks the codecs together, which their own modules could not do without requiring each other.
package codectest
