// Package codectest checks the codecs together, and on the types of other libraries, which their own modules could not
// do without requiring those.
package codectest
