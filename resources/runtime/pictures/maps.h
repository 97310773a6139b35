/* Maps over the input, resampled to the image's pixels as `Placement.map_to_image` in studio/core/data does. */

typedef struct { int low, high; float share; } neighbours; /* along one axis; `share` is that of `high` */

/* False if the position lies outside the map. */
static int find_neighbours(double position, int size, neighbours *found) {
    if (position < 0 || position >= size) return 0;
    int low = rounded_down(position - 0.5);
    *found = (neighbours){clamped_index(low, size), clamped_index(low + 1, size), (float)(position - 0.5 - low)};
    return 1;
}

static double scale_of(const session *self, int axis) {
    return (double)self->resizer.place.scaled[axis] / self->resizer.place.image[axis];
}

/* The cells of the map around the centre of an image's pixel. */
static int find_in_map(const session *self, int axis, int pixel_index, neighbours *found) {
    double in_input = (pixel_index + 0.5) * scale_of(self, axis) + self->resizer.place.offset[axis];
    int size = self->spec->map_size[axis];
    return find_neighbours(in_input * size / self->spec->resize.size[axis], size, found);
}

typedef struct { int place[4]; float share[4]; } corners;

static corners corners_of(neighbours x, neighbours y, int width) {
    return (corners){
        {y.low * width + x.low, y.low * width + x.high, y.high * width + x.low, y.high * width + x.high},
        {(1 - y.share) * (1 - x.share), (1 - y.share) * x.share, y.share * (1 - x.share), y.share * x.share},
    };
}
