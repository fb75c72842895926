//! Affine maps of the plane, in which a pixel's centre is at a half.

/// The map from `(x, y)` to `(a x + b y + c, d x + e y + f)`, as `[a, b, c, d, e, f]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Affine(pub(super) [f64; 6]);

impl Affine {
    pub(super) fn shift(across: f64, down: f64) -> Self {
        Self([1.0, 0.0, across, 0.0, 1.0, down])
    }

    pub(super) fn shear(across: f64, down: f64) -> Self {
        Self([1.0, across, 0.0, down, 1.0, 0.0])
    }

    /// Returns where each point comes from, if a picture is sheared, turned clockwise and scaled about `centre`, and
    /// then shifted. Angles are in degrees. `libm` gives the same bits on every machine.
    pub(super) fn source_of(
        centre: (f64, f64),
        degrees: f64,
        shift: (f64, f64),
        scale: f64,
        shear: (f64, f64),
    ) -> Self {
        let ((sin, cos), (x, y)) = (libm::sincos(degrees.to_radians()), centre);
        let [across, down] = [shear.0, shear.1].map(|angle| libm::tan(angle.to_radians()));
        Self::shift(-x - shift.0, -y - shift.1)
            .then(Self([cos, sin, 0.0, -sin, cos, 0.0].map(|value| value / scale)))
            .then(Self::shear(0.0, down))
            .then(Self::shear(across, 0.0))
            .then(Self::shift(x, y))
    }

    fn then(self, next: Self) -> Self {
        let (Self([a, b, c, d, e, f]), Self([g, h, _, i, j, _])) = (self, next);
        let (c, f) = next.apply((c, f));
        Self([g * a + h * d, g * b + h * e, c, i * a + j * d, i * b + j * e, f])
    }

    pub(super) fn apply(self, (x, y): (f64, f64)) -> (f64, f64) {
        let Self([a, b, c, d, e, f]) = self;
        (a * x + b * y + c, d * x + e * y + f)
    }

    pub(super) fn inverse(self) -> Self {
        let Self([a, b, c, d, e, f]) = self;
        Self::shift(-c, -f).then(Self([e, -b, 0.0, -d, a, 0.0].map(|value| value / (a * e - b * d))))
    }

    /// Returns the same map for a picture that has been stretched by these factors.
    pub(super) fn stretched(self, across: f64, down: f64) -> Self {
        let Self([a, b, c, d, e, f]) = self;
        Self([a, b * (across / down), c * across, d * (down / across), e, f * down])
    }
}
