package core

// Precondition limits a PUT to creating or to changing. The zero value allows both.
type Precondition struct{ MustExist, MustBeNew bool }

// Check refuses a PUT of path that has turned out to create it, or not to.
func (p Precondition) Check(path string, creates bool) error {
	switch {
	case creates && p.MustExist:
		return Errorf(PreconditionFailed, "%s does not exist, and If-Match says that it must; leave that header out to create it", path)
	case !creates && p.MustBeNew:
		return Errorf(PreconditionFailed, "%s exists, and If-None-Match says that it must not; choose another name, or leave that header out to change it", path)
	}
	return nil
}
