package config

import "errors"

// Undo puts back the files as they were before Write, unless someone has changed them since.
func (e *Edit) Undo() error {
	back := Edit{File: e.File, again: func() (*Edit, error) { return nil, errors.New("the files have changed meanwhile") }}
	for _, c := range e.changes {
		back.read, back.changes = append(back.read, c.after), append(back.changes, change{c.after, c.before})
	}
	return back.Write()
}
