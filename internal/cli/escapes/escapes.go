// Package escapes prepares a console for escape sequences. It is apart so that linting it for Windows compiles little.
package escapes
