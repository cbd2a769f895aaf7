!> The one module that f2py sees. Python validates and allocates; nothing here prints or stops.
!>
!> Arrays have explicit shapes, which f2py needs. `n` is a multiple of the generator's lanes.
!> Work arrays start as zeros.
module kernels
   use, intrinsic :: iso_fortran_env, only: int64, real64
   implicit none (type, external)
   private
   public :: fold_modes, transform_classes, sum_increments
   public :: sum_trajectory, sum_windows, exact_step, varying_steps, first_order
   public :: short_transitions, advance_strips, advance_by_terms
   public :: sizes, seed, words, normals, advection, advance, advance_diagonal, &
             advance_euler_totals, sum_frames, sum_series
   public :: drift_of_rows, transform_rows, weigh_rows, integrate

contains

   subroutine sizes(lane_count, stream_length)
      use spde_random, only: lanes, stream_size
      integer(int64), intent(out) :: lane_count, stream_length

      lane_count = lanes
      stream_length = stream_size
   end subroutine sizes

   subroutine seed(key, first, streams, ns, paths)
      use spde_random, only: seed_stream
      integer(int64), intent(in) :: key(3), first, ns, paths
      integer(int64), intent(inout) :: streams(ns, paths)
      !f2py threadsafe
      integer(int64) :: path

      do path = 1, paths
         call seed_stream(key, first + path - 1, streams(:, path))
      end do
   end subroutine seed

   subroutine words(stream, bits, ns, n)
      use spde_random, only: lanes, fill_words
      integer(int64), intent(in) :: ns, n
      integer(int64), intent(inout) :: stream(ns), bits(n)

      call fill_words(stream, n/lanes, bits)
   end subroutine words

   subroutine normals(streams, z, ns, n, paths)
      use spde_random, only: lanes, fill_normals
      integer(int64), intent(in) :: ns, n, paths
      integer(int64), intent(inout) :: streams(ns, paths)
      real(real64), intent(inout) :: z(n, paths)
      !f2py threadsafe
      integer(int64) :: path

      do path = 1, paths
         call fill_normals(streams(:, path), n/lanes, z(:, path))
      end do
   end subroutine normals

   subroutine advection(modes, area, wavenumbers, amplitudes, rows, columns, values, total, &
                        terms, capacity)
      use spde_advection, only: list_entries
      integer(int64), intent(in) :: terms, capacity, modes(2), wavenumbers(2, terms)
      real(real64), intent(in) :: area, amplitudes(terms)
      integer(int64), intent(inout) :: rows(capacity), columns(capacity)
      real(real64), intent(inout) :: values(capacity)
      integer(int64), intent(out) :: total
      !f2py threadsafe

      call list_entries(modes, area, wavenumbers, amplitudes, capacity, rows, columns, values, &
                        total)
   end subroutine advection

   !> Advance each state by `steps` frames. The first stencil steps, and the next `couplings` make
   !> the regressors of `sums`. Sums are skipped if `pairs` is 0. Unless `nk` is 0, `kept` gets
   !> each frame's values at `places`, times `scales`.
   subroutine advance(indices, values, couplings, weights, substeps, noisy, steps, states, &
                      streams, given, places, scales, kept, sums, frames, noise, stages, &
                      series, ni, nv, draws, terms, n, paths, ns, ng, nm, nk, pairs, width, &
                      block, ahead, nw)
      use spde_fused, only: run_steps
      use spde_stencil, only: stencil, view_stencils
      use spde_sums, only: add_frames
      integer(int64), intent(in) :: ni, nv, draws, terms, n, paths, ns, ng, nm, nk, pairs
      integer(int64), intent(in) :: width, block, ahead, nw, couplings, substeps, noisy, steps
      integer(int64), intent(in), target :: indices(ni)
      real(real64), intent(in), target :: values(nv)
      integer(int64), intent(in) :: places(nm)
      real(real64), intent(in) :: weights(draws, terms), given(n, ng), scales(nm)
      integer(int64), intent(inout) :: streams(ns, paths)
      real(real64), intent(inout) :: states(n, paths), kept(nm, nk, paths), sums(n, pairs, paths)
      real(real64), intent(inout) :: frames(width, block), noise(n, draws, ahead)
      real(real64), intent(inout) :: stages(width, 6), series(nw)
      !f2py threadsafe
      type(stencil) :: stencils(0:couplings)
      integer(int64) :: halo, path, done, count, t

      halo = (width - n)/2
      call view_stencils(n, halo, indices, values, stencils)
      do path = 1, paths
         frames(halo + 1:halo + n, 1) = states(:, path)
         do done = 0, steps - 1, block - 1
            count = min(block - 1, steps - done)
            call run_steps(stencils(0), weights, substeps, noisy /= 0, done == 0, &
                           done + count == steps, streams(:, path), given(:, done*substeps + 1:), &
                           count, frames, noise, stages(:, 1:5))
            if (pairs > 0) call add_frames(stencils(1:), n, halo, count, frames, stages(:, 6), &
                                           series, sums(:, :, path))
            do t = 1, min(count, nk)
               kept(:, done + t, path) = scales*frames(halo + places, t + 1)
            end do
            frames(:, 1) = frames(:, count + 1)
         end do
         states(:, path) = frames(halo + 1:halo + n, 1)
      end do
   end subroutine advance

   !> `run_strips` for one path. Each strip has 1 + `couplings` stencils.
   subroutine advance_strips(threads, indices, values, couplings, weights, gains, substeps, &
                             noisy, steps, streams, z, state, vectors, series, sums, places, &
                             scales, kept, ni, nv, draws, terms, n, ng, strips, ns, nz, width, &
                             columns, nw, pairs, nm, nk)
      use spde_stencil, only: stencil, view_stencils
      use spde_strips, only: run_strips
      integer(int64), intent(in) :: ni, nv, draws, terms, ns, strips, nz, n, width, columns, nw
      integer(int64), intent(in) :: pairs, nm, nk, ng, threads, couplings, substeps, noisy, steps
      integer(int64), intent(in), target :: indices(ni)
      real(real64), intent(in), target :: values(nv)
      integer(int64), intent(in) :: places(nm)
      real(real64), intent(in) :: weights(draws, terms), gains(n, ng, strips), scales(nm)
      integer(int64), intent(inout) :: streams(ns, strips)
      real(real64), intent(inout) :: z(nz), state(n, strips), vectors(width, columns, strips)
      real(real64), intent(inout) :: series(nw, strips), sums(n, pairs, strips), kept(nm, nk)
      !f2py threadsafe
      type(stencil) :: stencils((couplings + 1)*strips)

      call view_stencils(n, (width - n)/2, indices, values, stencils)
      call run_strips(threads, n, (width - n)/2, strips, columns - 7, &
                      reshape(stencils, [couplings + 1, strips]), weights, gains, substeps, &
                      noisy /= 0, steps, streams, z, state, vectors, series, sums, places, scales, &
                      kept)
   end subroutine advance_strips

   !> `run_diagonal` for each state. `change`, `spread` and `given` serve all paths, or have a part
   !> for each. `work` has n + `piece` values.
   subroutine advance_diagonal(change, spread, given, substeps, noisy, steps, start, window, &
                               states, streams, places, scales, kept, sums, work, n, nc, pc, &
                               nd, pd, ng, pg, paths, ns, nm, nk, windows, nw)
      use spde_diagonal, only: piece, run_diagonal
      integer(int64), intent(in) :: n, nc, pc, nd, pd, ng, pg, paths, ns, nm, nk, windows, nw
      integer(int64), intent(in) :: substeps, noisy, steps, start, window, places(nm)
      real(real64), intent(in) :: change(n, nc, pc), spread(n, nd, pd), given(n, ng, pg), scales(nm)
      integer(int64), intent(inout) :: streams(ns, paths)
      real(real64), intent(inout) :: states(n, paths), kept(nm, nk, paths), work(nw)
      real(real64), intent(inout) :: sums(n, 3, windows, paths)
      !f2py threadsafe
      integer(int64) :: path

      do path = 1, paths
         call run_diagonal(n, change(:, :, min(path, pc)), spread(:, :, min(path, pd)), &
                           given(:, :, min(path, pg)), noisy /= 0, substeps, steps, start, window, &
                           streams(:, path), states(:, path), work(piece + 1:), work(:piece), &
                           sums(:, :, :, path), places, scales, kept(:, :, path))
      end do
   end subroutine advance_diagonal

   subroutine advance_euler_totals(indices, values, rates, active, steps, states, streams, &
                                   totals, frames, noise, ni, nv, n, paths, ns, width, nt)
      use spde_fused, only: run_euler_totals
      use spde_stencil, only: stencil, view_stencils
      integer(int64), intent(in) :: ni, nv, n, paths, ns, width, nt, active, steps
      integer(int64), intent(in), target :: indices(ni)
      real(real64), intent(in), target :: values(nv)
      real(real64), intent(in) :: rates(2)
      integer(int64), intent(inout) :: streams(ns, paths)
      real(real64), intent(inout) :: states(n, paths), totals(nt, paths)
      real(real64), intent(inout) :: frames(width, 2), noise(n)
      !f2py threadsafe
      type(stencil) :: stencils(1)
      integer(int64) :: halo, path

      halo = (width - n)/2
      call view_stencils(n, halo, indices, values, stencils)
      do path = 1, paths
         frames(halo + 1:halo + n, 1) = states(:, path)
         call run_euler_totals(stencils(1), rates, active, streams(:, path), steps, frames, &
                               noise, totals(:, path))
         states(:, path) = frames(halo + 1:halo + n, 1)
      end do
   end subroutine advance_euler_totals

   !> Steps of `step_by_terms` for one path. The tape is read only if a term goes by transforms.
   subroutine advance_by_terms(threads, kinds, indices, values, integers, reals, skipped, scales, &
                               gains, steps, state, stream, sums, series, frames, work, terms, ni, &
                               nv, nt, nr, nm, n, ng, ns, pairs, columns, width, room)
      use spde_by_terms, only: step_by_terms, transform_term, by_stencil, by_transforms
      use spde_drift, only: drift, read_drift
      use spde_random, only: lanes, fill_normals
      use spde_stencil, only: stencil, view_stencils
      use spde_tape, only: tape
      integer(int64), intent(in) :: terms, ni, nv, nt, nr, nm, n, ng, ns, pairs, columns, width
      integer(int64), intent(in) :: room, threads, kinds(terms), skipped, steps
      integer(int64), intent(in), target :: indices(ni), integers(nt)
      real(real64), intent(in), target :: values(nv)
      real(real64), intent(inout), target :: reals(nr)
      real(real64), intent(in) :: scales(nm), gains(n, ng)
      integer(int64), intent(inout) :: stream(ns)
      real(real64), intent(inout) :: state(n), sums(n, pairs), series(n, columns)
      real(real64), intent(inout) :: frames(width, 2), work(room, 2)
      !f2py threadsafe
      type(stencil) :: stencils(terms)
      type(tape) :: source
      type(drift) :: transforms
      integer(int64) :: halo, transformed, t

      halo = (width - n)/2
      call view_stencils(n, halo, indices, values, stencils(:count(kinds == by_stencil)))
      source = tape(integers, reals)
      transformed = findloc(kinds, by_transforms, 1, kind=int64)
      if (transformed > 0) call read_drift(source, transforms)
      do t = 1, steps
         if (transformed > 0) call transform_term(threads, transforms, skipped, nm, scales, state, &
                                                  series(:, transformed + 1), work)
         call fill_normals(stream, n/lanes, series(:, columns))
         frames(halo + 1:halo + n, 1) = state
         call step_by_terms(n, halo, kinds, stencils, gains, frames(:, 2), frames(:, 1), series, &
                            sums, state)
      end do
   end subroutine advance_by_terms

   !> Add the steps of a stored path, whose modes belong at `places`, to `sums`.
   subroutine sum_frames(indices, values, couplings, path, places, sums, frames, zero, series, &
                         ni, nv, nm, length, n, pairs, width, block, nw)
      use spde_stencil, only: stencil, view_stencils
      use spde_sums, only: add_frames
      integer(int64), intent(in) :: ni, nv, nm, length, n, pairs, width, block, nw, couplings
      integer(int64), intent(in), target :: indices(ni)
      real(real64), intent(in), target :: values(nv)
      real(real64), intent(in) :: path(nm, length), zero(n)
      integer(int64), intent(in) :: places(nm)
      real(real64), intent(inout) :: sums(n, pairs), frames(width, block), series(nw)
      !f2py threadsafe
      type(stencil) :: stencils(couplings)
      integer(int64) :: halo, first, count, t, k

      halo = (width - n)/2
      call view_stencils(n, halo, indices, values, stencils)
      do first = 1, length - 1, block - 1
         count = min(block - 1, length - first)
         do t = 0, count
            do k = 1, nm
               frames(halo + places(k), t + 1) = path(k, first + t)
            end do
         end do
         call add_frames(stencils, n, halo, count, frames, zero, series, sums)
      end do
   end subroutine sum_frames

   subroutine fold_modes(cells, frames, spreads, scales, stream, classes, modes, n, steps, ns)
      use spde_points, only: fold_frames
      integer(int64), intent(in) :: cells, modes, n, steps, ns
      real(real64), intent(in) :: frames(modes, steps), spreads(n), scales(steps)
      integer(int64), intent(inout) :: stream(ns)
      real(real64), intent(inout) :: classes(n, steps)
      !f2py threadsafe

      call fold_frames(cells, modes, n, steps, frames, spreads, scales, stream, classes)
   end subroutine fold_modes

   subroutine transform_classes(classes, radices, slots, roots, sines, nodes, weights, x, y, &
                                values, n, steps, nr, ns, nc, cells, points, nw)
      use spde_points, only: transform_frames
      integer(int64), intent(in) :: n, steps, nr, ns, nc, cells, points, nw
      real(real64), intent(in) :: classes(n, steps), roots(nc), sines(cells), weights(points)
      integer(int64), intent(in) :: radices(nr), slots(ns), nodes(points)
      real(real64), intent(inout) :: x(nw), y(nw), values(points, steps)
      !f2py threadsafe

      call transform_frames(cells, n, points, steps, classes, radices, slots, roots, sines, &
                            nodes, weights, x, y, values)
   end subroutine transform_classes

   subroutine sum_increments(lag, offsets, values, levels, factors, scales, shares, squares, sums, &
                             points, frames, nl, places, steps)
      use spde_variations, only: add_increments
      integer(int64), intent(in) :: lag, offsets(2), points, frames, nl, places, steps
      real(real64), intent(in) :: values(points, frames), levels(points, nl), factors(places, 3)
      real(real64), intent(in) :: scales(steps), shares(steps)
      real(real64), intent(inout) :: squares(places), sums(places, 6)
      !f2py threadsafe

      call add_increments(places, steps, lag, offsets, values, levels, factors, scales, shares, &
                          squares, sums)
   end subroutine sum_increments

   subroutine sum_trajectory(frames, taken, last, sums, n, length, paths)
      use spde_functionals, only: add_trajectory
      integer(int64), intent(in) :: n, length, paths, taken
      real(real64), intent(in) :: frames(n, length, paths)
      real(real64), intent(inout) :: last(n, paths), sums(n, 11, paths)
      !f2py threadsafe
      integer(int64) :: path

      do path = 1, paths
         call add_trajectory(n, length, taken, frames(:, :, path), last(:, path), sums(:, :, path))
      end do
   end subroutine sum_trajectory

   subroutine sum_windows(frames, window, cutoffs, sums, n, length, paths, nc, windows)
      use spde_functionals, only: add_windows
      integer(int64), intent(in) :: n, length, paths, nc, windows, window
      real(real64), intent(in) :: frames(n, length, paths), cutoffs(nc, paths)
      real(real64), intent(inout) :: sums(n, 3, windows, paths)
      !f2py threadsafe
      integer(int64) :: path

      do path = 1, paths
         call add_windows(n, length - 1, window, frames(:, :, path), cutoffs(:, path), &
                          sums(:, :, :, path))
      end do
   end subroutine sum_windows

   subroutine exact_step(rates, change, variance, tilt, n)
      use spde_exponentials, only: exact_steps, tilts
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: rates(n)
      real(real64), intent(inout) :: change(n), variance(n), tilt(n)
      !f2py threadsafe

      call exact_steps(n, rates, change, variance)
      call tilts(n, rates, change, variance, tilt)
   end subroutine exact_step

   !> `append_steps`, on as many steps at a time as stay in cache.
   subroutine varying_steps(terms, noise, values, exact, opens, closes, change, spread, n, nt, &
                            nv, steps)
      use spde_diagonal, only: piece
      use spde_exponentials, only: append_steps
      integer(int64), intent(in) :: n, nt, nv, steps, exact, opens, closes
      real(real64), intent(in) :: terms(n, nt), noise(n), values(nv, steps)
      real(real64), intent(inout) :: change(n, steps), spread(n, steps)
      !f2py threadsafe
      integer(int64) :: first, last

      do first = 1, steps, piece/n + 1
         last = min(first + piece/n, steps)
         call append_steps(n, last - first + 1, terms, noise, values(:, first:last), exact /= 0, &
                           opens /= 0, closes /= 0, change(:, first:last), spread(:, first:last))
      end do
   end subroutine varying_steps

   !> `weigh_group` for each group of the given `rows` of the sums. `noise` serves all rows, or has
   !> a part for each. `modes` keeps each group's first `nk` columns. `work` has `nw` columns.
   subroutine first_order(diagonals, couplings, free, values, steps, counts, sums, rows, noise, &
                          tilted, weights, level, slope, information, modes, work, n, nd, nf, nv, &
                          groups, nr, pairs, paths, pn, ni, nk, nw)
      use spde_likelihood, only: weigh_group, by_mode_columns
      integer(int64), intent(in) :: n, nd, nf, nv, groups, nr, pairs, paths, pn, ni, nk, nw
      integer(int64), intent(in) :: couplings, free(nf), rows(nr)
      real(real64), intent(in) :: diagonals(n, nd), values(nv, groups, nr), steps(groups)
      real(real64), intent(in) :: counts(groups), sums(n, pairs, groups, paths), noise(n, pn)
      real(real64), intent(in) :: tilted(n), weights(n)
      real(real64), intent(inout) :: level(2, groups, nr), slope(nf, 2, groups, nr)
      real(real64), intent(inout) :: information(ni, groups, nr), modes(n, nk, groups, nr)
      real(real64), intent(inout) :: work(n, nw)
      !f2py threadsafe
      integer(int64) :: row, g, first

      first = by_mode_columns + 1
      do row = 1, nr
         do g = 1, groups
            call weigh_group(n, diagonals, couplings, free, values(:, g, row), steps(g), &
                             counts(g), sums(:, :, g, rows(row) + 1), noise(:, min(row, pn)), &
                             tilted, weights, level(:, g, row), slope(:, :, g, row), &
                             information(:, g, row), work(:, :first - 1), &
                             work(:, first:first + couplings), &
                             work(:, first + couplings + 1:first + 2*couplings + 2), &
                             work(:, first + 2*couplings + 3:))
            modes(:, :, g, row) = work(:, :nk)
         end do
      end do
   end subroutine first_order

   !> `sum_powers` for matrices with one pattern: each one's exponential, and what it makes of
   !> `noise`. Both results start at zero.
   subroutine short_transitions(starts, columns, entries, shifts, noise, propagators, covariances, &
                                work, n1, ne, count, n)
      use spde_transition, only: sum_powers
      integer(int64), intent(in) :: n1, ne, count, n, starts(n1), columns(ne)
      real(real64), intent(in) :: entries(ne, count), shifts(count), noise(n, n)
      real(real64), intent(inout) :: propagators(n, n, count), covariances(n, n, count)
      real(real64), intent(inout) :: work(n, n, 2)
      !f2py threadsafe
      integer(int64) :: which, i

      do which = 1, count
         work(:, :, 1) = 0
         do i = 1, n
            work(i, i, 1) = 1
         end do
         call sum_powers(n, starts, columns, entries(:, which), shifts(which), .false., &
                         work(:, :, 1), work(:, :, 2), propagators(:, :, which))
         work(:, :, 1) = noise
         call sum_powers(n, starts, columns, entries(:, which), shifts(which), .true., &
                         work(:, :, 1), work(:, :, 2), covariances(:, :, which))
      end do
   end subroutine short_transitions

   subroutine sum_series(series, sums, n, steps, count, pairs)
      use spde_sums, only: add_series
      integer(int64), intent(in) :: n, steps, count, pairs
      real(real64), intent(in) :: series(n, steps, count)
      real(real64), intent(inout) :: sums(n, pairs)
      !f2py threadsafe

      call add_series(n, steps, count, series, sums)
   end subroutine sum_series

   !> The drift on the tape for each row of modes, which belong at `places` of a state.
   subroutine drift_of_rows(threads, integers, reals, places, times, rows, results, work, ni, nr, &
                            nm, count, n)
      use spde_drift, only: drift, read_drift, evaluate
      use spde_rows, only: pack_rows, unpack_rows
      use spde_tape, only: tape
      integer(int64), intent(in) :: threads, ni, nr, nm, count, n, places(nm)
      integer(int64), intent(in), target :: integers(ni)
      real(real64), intent(inout), target :: reals(nr)
      real(real64), intent(in) :: times(count), rows(nm, count)
      real(real64), intent(inout) :: results(nm, count), work(n, 2)
      !f2py threadsafe
      type(tape) :: source
      type(drift) :: terms
      integer(int64) :: first, last

      source = tape(integers, reals)
      call read_drift(source, terms)
      do first = 1, count, terms%pack
         last = min(first + terms%pack - 1, count)
         terms%times(:last - first + 1) = times(first:last)
         call pack_rows(terms%pack, n, places, rows(:, first:last), work(:, 1))
         !$omp parallel num_threads(threads)
         call evaluate(terms, work(:, 1), work(:, 2))
         !$omp end parallel
         call unpack_rows(terms%pack, n, places, work(:, 2), results(:, first:last))
      end do
   end subroutine drift_of_rows

   !> Rows of modes to a column of `values` for each pack, by the first input of the drift on the
   !> tape, or if `back`, the other way by its first output. With `back` = 2 the values are first
   !> made non-negative.
   subroutine transform_rows(integers, reals, places, back, rows, values, work, ni, nr, nm, &
                             count, points, packs, n)
      use spde_drift, only: drift, read_drift
      use spde_field_step, only: keep_nonnegative
      use spde_random, only: lanes
      use spde_rows, only: pack_rows, unpack_rows
      use spde_tape, only: tape
      use spde_transform, only: to_grid, to_modes
      integer(int64), intent(in) :: ni, nr, nm, count, points, packs, n, back, places(nm)
      integer(int64), intent(in), target :: integers(ni)
      real(real64), intent(inout), target :: reals(nr)
      real(real64), intent(inout) :: rows(nm, count), values(points, packs), work(n)
      !f2py threadsafe
      type(tape) :: source
      type(drift) :: terms
      integer(int64) :: pack, first, last

      source = tape(integers, reals)
      call read_drift(source, terms)
      do pack = 1, packs
         first = (pack - 1)*terms%pack + 1
         last = min(pack*terms%pack, count)
         if (back == 0) then
            call pack_rows(terms%pack, n, places, rows(:, first:last), work)
            call to_grid(terms%inputs(1), work, values(:, pack))
         else
            if (back == 2) call keep_nonnegative(terms%pack, points/lanes, values(:, pack))
            call to_modes(terms%outputs(1), values(:, pack), work, .false.)
            call unpack_rows(terms%pack, n, places, work, rows(:, first:last))
         end if
      end do
   end subroutine transform_rows

   !> Multiply the field of each row by `factors`, which have a column for each pack. The rows are
   !> first multiplied by `before`, and at the end divided by it.
   subroutine weigh_rows(integers, reals, places, before, factors, rows, values, work, ni, nr, &
                         nm, count, points, packs, n)
      use spde_drift, only: drift, read_drift
      use spde_rows, only: pack_rows, unpack_rows
      use spde_tape, only: tape
      use spde_transform, only: to_grid, to_modes
      integer(int64), intent(in) :: ni, nr, nm, count, points, packs, n, places(nm)
      integer(int64), intent(in), target :: integers(ni)
      real(real64), intent(inout), target :: reals(nr)
      real(real64), intent(in) :: before(n), factors(points, packs)
      real(real64), intent(inout) :: rows(nm, count), values(points), work(n, 2)
      !f2py threadsafe
      type(tape) :: source
      type(drift) :: terms
      integer(int64) :: pack, first, last

      source = tape(integers, reals)
      call read_drift(source, terms)
      work(:, 2) = 1/before
      do pack = 1, packs
         first = (pack - 1)*terms%pack + 1
         last = min(pack*terms%pack, count)
         call pack_rows(terms%pack, n, places, rows(:, first:last), work(:, 1))
         work(:, 1) = work(:, 1)*before
         call to_grid(terms%inputs(1), work(:, 1), values)
         values = values*factors(:, pack)
         call to_modes(terms%outputs(1), values, work(:, 1), .false.)
         work(:, 1) = work(:, 1)*work(:, 2)
         call unpack_rows(terms%pack, n, places, work(:, 1), rows(:, first:last))
      end do
   end subroutine weigh_rows

   !> See `run_pack`. `schedule` is [last, final, every, budget, threads].
   subroutine integrate(integers, reals, dt, schedule, origins, clocks, streams, states, given, &
                        places, kept, shocks, tables, floors, work, ni, nr, paths, nc, ns, m, &
                        ng, nm, nk, nz, nt, levels, n, nv)
      use spde_adaptive, only: run_pack
      use spde_field_step, only: equation, read_equation
      use spde_tape, only: tape
      integer(int64), intent(in) :: ni, nr, paths, nc, ns, m, ng, nm, nk, nz, nt, levels, n, nv
      integer(int64), intent(in) :: schedule(5), places(nm)
      integer(int64), intent(in), target :: integers(ni)
      real(real64), intent(inout), target :: reals(nr)
      real(real64), intent(in) :: dt, origins(paths), given(m, ng)
      integer(int64), intent(inout) :: clocks(nc, paths), streams(ns, paths)
      real(real64), intent(inout) :: states(m, nv, paths), kept(nm, nk, paths)
      real(real64), intent(inout) :: shocks(nm, nz, paths), tables(nt), floors(levels), work(n, 25)
      !f2py threadsafe
      type(tape) :: source
      type(equation) :: e
      integer(int64) :: first, last

      source = tape(integers, reals)
      call read_equation(source, e)
      e%threads = schedule(5)
      do first = 1, paths, e%terms%pack
         last = min(first + e%terms%pack - 1, paths)
         call run_pack(e, m, n, dt, schedule(1), schedule(2), schedule(3), schedule(4), &
                       origins(first:last), clocks(:, first:last), streams(:, first:last), &
                       states(:, :, first:last), given, places, kept(:, :, first:last), &
                       shocks(:, :, first:last), tables, floors, work(:, 1:5), work(:, 6:7), &
                       work(:, 8:11), work(:, 12:13), work(:, 14:))
      end do
   end subroutine integrate

end module kernels
